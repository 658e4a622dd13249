# mnist/dropout without pre-training.
extends: mnist/dropout
pretrain: null

finetune:
  learning_rate: 1e-3
