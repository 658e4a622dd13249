# MNIST with virtual adversarial training, and no augmentation or knowledge of the pixels' layout.
extends: mnist/dropout
layers: [1200, 600, 300, 150]

pretrain:
  max_epochs: 3

finetune:
  virtual_adversarial: 2.8
  learning_rate: 1.5e-3
  pretrained_rate_factor: 1
  l2: 3e-5
  dropout: 0
  input_dropout: 0
  average: 4
  max_epochs: 60
