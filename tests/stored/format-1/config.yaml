seed: 0
layers: [4]
visible_units: binary
data:
  train: null
  validation: null
  test: null
  unlabelled: null
  generate:
    name: letters
    seed: null
    alphabet: IO
    size: 9
    font_size: 10
    placement: centred
    polarity: normal
    distort: null
    train:
      fonts: [LiberationSans-Regular, CourierPrime, LiberationSerif-Regular]
      noise: [0.0, 0.05, 0.1]
      copies: [1, 5, 5]
      count: null
    validation:
      fonts: [LiberationSans-Regular, CourierPrime, LiberationSerif-Regular, DejaVuSansCondensed]
      noise: [0.05, 0.1, 0.15]
      copies: 1
      count: null
    test: null
  mnist: null
  label_column: null
  ignore_columns: []
  exact_labels: false
  image_shape: null
  labels: null
  split_seed: null
  validation_share: 0.1
  test_share: 0.0
  scaling: auto
pretrain:
  optimiser: momentum
  learning_rate: 0.001
  schedule: constant
  momentum: 0.9
  gains:
    low: 0.001
    high: 1000.0
    bonus: 0.0005
    penalty: 0.9995
  l2: 0.0
  batch_size: 10
  augment: null
  max_epochs: 2
  cv_stop_factor: 0.1
  min_error: null
  min_error_change: null
  patience: null
  gibbs_steps: 35
  persistent: false
  sample_visible: false
  centred: false
  biases: true
  visible_bias: zero
  init: 0.01
  sparsity_target: null
  sparsity_cost: 0.1
  inputs: samples
  max_layers: 3
  per_layer:
    1:
      cv_stop_factor: 0.5
      min_error_change: 1.0e-07
pretrained: null
finetune:
  optimiser: momentum
  learning_rate: 0.02
  schedule: constant
  momentum: 0.9
  gains:
    low: 0.01
    high: 100.0
    bonus: 0.005
    penalty: 0.995
  l2: 0.0
  batch_size: full
  augment: null
  max_epochs: 5
  cv_stop_factor: 0.01
  min_error: 0.1
  min_error_change: null
  patience: null
  activation: logistic
  reduction: sum
  init: 0.1
  pretrained_rate_factor: 1.0
  dropout: 0.0
  input_dropout: 0.0
  label_smoothing: 0.0
  centre_inputs: false
  keep: last
  monitor: error
figures: false
checkpoint_seconds: auto
