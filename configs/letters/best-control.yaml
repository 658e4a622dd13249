# letters/best without pre-training.
extends: letters/best
pretrain: null

finetune:
  augment: {shift: 0.7, scale: 0.2}
