# MNIST with 100 labels, learning from all 60,000 images in pre-training and in fine-tuning.
extends: mnist/dropout
layers: [500, 250]

data:
  labels: 100

pretrain:
  max_epochs: 8

finetune:
  learning_rate: 3e-3
  pretrained_rate_factor: 1
  dropout: 0
  input_dropout: 0.3
  label_smoothing: 0
  batch_size: 200
  max_epochs: 12
  unlabelled: {check: false, spread: 0.05}
