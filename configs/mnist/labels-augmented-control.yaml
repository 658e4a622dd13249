# mnist/labels-control with affine and elastic augmentation.
extends: mnist/labels-control

finetune:
  dropout: 0.2
  input_dropout: 0.2
  max_epochs: 250
  augment: {shift: 1.5, rotation: 10, scale: 0.12, shear: 0.15, elastic: 0.8}
