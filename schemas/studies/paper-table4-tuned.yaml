# augreg run paper-table4-tuned [--data cifar100]
# Table 4 with tuned beside untuned regularizers. 27 cells and 72 trials; needs GPUs.
name: paper-table4-tuned
data:
  source: cifar10
  sampling: random
training:
  precision: tensorfloat32
  refresh_batch_norm: false
evaluation:
  view: tta
grid:
  network: [allcnn-shallower, allcnn, allcnn-deeper]
  augmentation: [none, light, heavier]
  regularization: [none, decay+dropout, tuned-decay+tuned-dropout]
regularizers:
  decay: {strength: published}
  tuned-decay: {kind: decay, strength: {min: 1e-6, max: 1e-2}}
  tuned-dropout: {kind: dropout, strength: {min: 0.02, max: 0.6}}
tuning:
  algorithm: bayesian
  trials: 8
  validation_percent: 10
