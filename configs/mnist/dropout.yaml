# MNIST with dropout and no augmentation; the base of the other MNIST classifiers.
layers: [1000, 1000]

data:
  mnist: {}                     # to tune, add data.mnist.validation=10000
  validation_share: 0

pretrain:
  optimiser: adam
  learning_rate: 2e-3
  schedule: cosine
  centred: true
  visible_bias: data
  l2: 1e-4
  batch_size: 128
  max_epochs: 12

finetune:
  activation: rectified
  optimiser: adam
  learning_rate: 2e-3
  pretrained_rate_factor: 0.3
  schedule: cosine
  dropout: 0.3
  input_dropout: 0.35
  label_smoothing: 0.1
  centre_inputs: true
  batch_size: 128
  max_epochs: 120
  keep: last
