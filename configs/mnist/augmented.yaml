# MNIST with affine and elastic augmentation.
extends: mnist/dropout

finetune:
  dropout: 0.1
  input_dropout: 0
  max_epochs: 100
  augment: {shift: 1.5, rotation: 10, scale: 0.12, shear: 0.1, elastic: 0.8}
