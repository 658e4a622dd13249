# 100 labels and 59,900 unlabelled digits, with default's convolutional network.
extends: default

data:
  mnist: {}
  labels: 100
  validation_share: 0

finetune:
  batch_size: 64
  max_epochs: 6
  augment: {shift: 2.5, rotation: 15, scale: 0.15, shear: 0.2, elastic: 0.8, cutout: 0.3}
  unlabelled: {check: false, balance: true}
