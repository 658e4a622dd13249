# mnist/augmented without pre-training.
extends: mnist/augmented
pretrain: null

finetune:
  learning_rate: 1e-3
