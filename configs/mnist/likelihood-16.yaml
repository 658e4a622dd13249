# One RBM of 16 hidden units on thresholded MNIST, small enough for an exact likelihood.
layers: [16]

data:
  mnist: {pixels: threshold}
  validation_share: 0

pretrain:
  optimiser: adam
  learning_rate: 5e-3
  schedule: cosine
  persistent: true
  sample_visible: true
  centred: true
  visible_bias: data
  batch_size: 100
  max_epochs: 100
