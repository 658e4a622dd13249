# The same net from large weights: the gradient grows toward the input.
extends: paper/vanishing

finetune:
  init: 10
