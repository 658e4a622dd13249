# mnist/pool, told that the unlabelled images have the labels' class frequencies.
extends: mnist/pool

finetune:
  max_epochs: 14
  unlabelled: {hint: 1.5, balance: true}
