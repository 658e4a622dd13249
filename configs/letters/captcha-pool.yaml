# 100,000 distorted letters: 1,000 labels, and pseudo-labels on augmented copies of the others.
layers: [600, 300]

data:
  labels: 1000
  validation_share: 0           # the generated validation set is monitored, but selects nothing
  generate:                     # frozen before any pre-training was tried on it
    name: captcha
    seed: 0
    font_size: 22
    distort: {rotation: 15, scale: 0.1, shift: 1.5, strokes: 1}
    train:
      fonts: &fonts [LiberationSans-Regular, CourierPrime, LiberationSerif-Regular, DejaVuSansCondensed]
      noise: [0.05]
      count: 100000
    validation: {fonts: *fonts, noise: [0.05], count: 5200}

pretrain:
  optimiser: adam
  learning_rate: 2e-3
  schedule: cosine
  centred: true
  visible_bias: data
  l2: 1e-4
  batch_size: 128
  max_epochs: 3

finetune:
  activation: rectified
  optimiser: adam
  learning_rate: 2e-3
  schedule: cosine
  centre_inputs: true
  batch_size: 200
  max_epochs: 7
  keep: last
  augment: {shift: 1.5, rotation: 12, scale: 0.12, shear: 0.15, noise: 0.05}
  unlabelled: {check: false, adversarial: 0}
