# Our best configuration on the article's unchanged letter sets.
extends: paper/shallow          # for its data
layers: [500, 500]

pretrain:
  optimiser: adam
  learning_rate: 2e-3
  schedule: cosine
  centred: true
  visible_bias: data
  l2: 1e-4
  batch_size: 128
  max_epochs: 60
  augment: {shift: 0.7, scale: 0.2, noise: 0.05}

finetune:
  activation: rectified
  optimiser: adam
  learning_rate: 2e-3
  schedule: cosine
  l2: 1e-3
  dropout: 0.1
  centre_inputs: true
  batch_size: 128
  max_epochs: 300
  augment: {shift: 0.5, scale: 0.17, noise: 0.2}
  keep: best
  # Reset the article's settings:
  reduction: mean
  gains: null
  init: glorot
  cv_stop_factor: null
  min_error: null
