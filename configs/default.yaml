# For your own data: add data.train=PATH. Scaling, units, layer sizes and epochs follow the data.
layers: auto

data:
  ramps: auto

pretrain:
  max_layers: auto
  equilibrium: auto             # where the RBM is the result, unless a setting asks for CD
  missing: auto
  optimiser: auto
  init: auto
  patience: auto
  learning_rate: auto
  schedule: cosine
  gibbs_steps: auto
  persistent: auto
  sample_visible: auto
  centred: true                 # invariant to the polarity of the inputs
  visible_bias: data
  l1: auto
  l2: auto
  monitor: auto                 # without labels, the likelihood

finetune:
  activation: rectified         # ReLU
  optimiser: adam
  learning_rate: auto
  schedule: cosine
  l2: auto
  group_lasso: auto             # removes a table's irrelevant columns
  dropout: auto
  input_dropout: auto
  drop_to: auto
  label_smoothing: auto
  augment: auto                 # for convolutional classifiers; never a mirror image
  centre_inputs: true
  average: 2                    # EMA of the weights, over two epochs
  monitor: steady               # a moving mean of the validation loss
  patience: auto
  calibrate: true
  folds: 5                      # cross-validate where validation rows are few
  keep: auto
  unlabelled:                   # self-training, if cross-validation finds that it helps
    hint: 1.5
    adversarial: auto
