# The article's 841-100-26 net from random weights; the base of the other paper configs.
layers: [100]
visible_units: binary
pretrain: null

data:
  scaling: auto                 # leaves the 0/1 pixels as they are
  generate:
    train:                      # 3 fonts × 26 letters × 11 = 858
      fonts: [LiberationSans-Regular, CourierPrime, LiberationSerif-Regular]
      noise: [0, 0.05, 0.1]
      copies: [1, 5, 5]
    validation:                 # 4 fonts × 26 × 3 = 312; the test set is another draw of it
      fonts: [LiberationSans-Regular, CourierPrime, LiberationSerif-Regular, DejaVuSansCondensed]
      noise: [0.05, 0.1, 0.15]

finetune:
  learning_rate: 1e-3
  batch_size: full
  reduction: sum
  momentum: 0.9
  gains: {low: 0.1, high: 10, bonus: 0.05, penalty: 0.95}
  init: 0.1
  cv_stop_factor: 0.05
  min_error: 0.1
  max_epochs: 2000
  keep: last
