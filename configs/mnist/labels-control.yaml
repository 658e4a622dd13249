# MNIST with 1,000 labels and no pre-training.
extends: mnist/dropout-control

data:
  labels: 1000

finetune:
  dropout: 0.2
  input_dropout: 0.5
  batch_size: 50
  max_epochs: 60
