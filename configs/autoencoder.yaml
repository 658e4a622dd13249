# A deep autoencoder for your own data: add data.train=PATH. The last of its layers is the latent code.
extends: default
task: autoencode
layers: [500, 250, 10]

data:
  ramps: 0

finetune:
  learning_rate: 2e-3
  average: null
  calibrate: false
