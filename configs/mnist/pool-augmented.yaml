# mnist/pool with affine and elastic augmentation.
extends: mnist/pool

finetune:
  input_dropout: 0.2
  augment: {shift: 1.5, rotation: 12, scale: 0.12, shear: 0.15, elastic: 0.8}
  unlabelled: {adversarial: 0.2}
