# Five layers of 100 from small weights: the gradient vanishes toward the input.
extends: paper/shallow
layers: [100, 100, 100, 100, 100]

finetune:
  learning_rate: 1e-4
  momentum: 0                   # SGD without momentum, so that weight change is the gradient's size
  gains: null
  cv_stop_factor: null
  max_epochs: 50
