# The control that the article lacks: paper/dbn's fine-tuning, with no pre-training.
extends: paper/shallow
layers: [100, 300, 100, 50]

finetune:
  gains: {low: 0.01, high: 100, bonus: 0.005, penalty: 0.995}
  cv_stop_factor: 0.01
