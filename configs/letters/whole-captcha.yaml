# 100,000 whole captchas of four or five distorted letters, of which 10,000 keep their labels.
extends: default
task: transcribe

data:
  labels: 10000
  generate:
    name: whole-captcha
    seed: 0
    font_size: 22
    length: [4, 5]
    distort: {rotation: 15, scale: 0.1, shift: 1.5, strokes: 1}
    train:
      fonts: &fonts [LiberationSans-Regular, CourierPrime, LiberationSerif-Regular, DejaVuSansCondensed]
      noise: [0.05]
      count: 100000
    validation: {fonts: *fonts, noise: [0.05], count: 500}
    test: {fonts: *fonts, noise: [0.05], count: 2000}
