# MNIST with 1,000 labels, after pre-training on all 60,000 images.
extends: mnist/dropout
layers: [500, 500, 500, 1000]

data:
  labels: 1000

pretrain:
  persistent: true
  sample_visible: true
  sparsity_target: 0.05
  sparsity_cost: 1
  max_epochs: 35

finetune:
  activation: logistic
  learning_rate: 2e-2
  pretrained_rate_factor: 0.02
  input_dropout: 0.45
  batch_size: 50
  max_epochs: 60
