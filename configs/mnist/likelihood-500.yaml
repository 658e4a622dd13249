# One RBM of 500 hidden units on stochastically binarised MNIST.
extends: mnist/likelihood-16
layers: [500]

data:
  mnist: {pixels: stochastic}

pretrain:
  optimiser: momentum
  learning_rate: 1e-2
  l2: 5e-5
  gibbs_steps: 5
  max_epochs: 180
