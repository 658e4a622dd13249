# mnist/best without pre-training.
extends: mnist/best
pretrain: null
