# The article's deep net without pre-training, which stays at chance.
extends: paper/shallow
layers: [100, 300, 100, 50]

finetune:
  momentum: 0
  gains: null
  l2: 0.1
  init: 0.01
  cv_stop_factor: 0.001
