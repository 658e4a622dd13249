# Hinton and Salakhutdinov's (2006) autoencoder, with a code of 30 units.
extends: mnist/dropout
task: autoencode
layers: [1000, 500, 250, 30]

pretrain:
  max_epochs: 3

finetune:
  learning_rate: 1.5e-3
  pretrained_rate_factor: 1
  dropout: 0
  input_dropout: 0
  label_smoothing: 0
  l2: 3e-3
  batch_size: 200
  max_epochs: 48
