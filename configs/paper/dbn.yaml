# The article's deep net, with its three lowest layers pre-trained as RBMs.
extends: paper/deep-control

pretrain:
  max_layers: 3
  learning_rate: 1e-3
  batch_size: 10
  momentum: 0.9
  gains: {low: 0.001, high: 1000, bonus: 0.0005, penalty: 0.9995}
  gibbs_steps: 35
  inputs: samples               # each RBM trains on one draw of the hidden states below
  cv_stop_factor: 0.1
  max_epochs: 200
  per_layer:
    1: {cv_stop_factor: 0.5, min_error_change: 1e-7}
