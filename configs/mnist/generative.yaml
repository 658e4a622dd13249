# Hinton, Osindero and Teh's (2006) belief net, with label units and up-down fine-tuning.
extends: mnist/dropout
task: generate
layers: [500, 500, 2000]

data:
  mnist: {validation: 5000}

pretrain:
  learning_rate: 5e-3
  l2: 2e-5
  sparsity_target: 0.1
  sparsity_cost: 0.5
  max_epochs: 6

finetune:
  learning_rate: 4e-3
  l2: 2e-5
  batch_size: 100
  max_epochs: 24
  up_down: {top_alone: 0.8, gibbs_steps: 2, discriminative: 60}
