# mnist/labels with affine and elastic augmentation.
extends: mnist/labels

finetune:
  dropout: 0.2
  input_dropout: 0.2
  pretrained_rate_factor: 0.05
  max_epochs: 250
  augment: {shift: 1.5, rotation: 10, scale: 0.12, shear: 0.15, elastic: 0.8}
