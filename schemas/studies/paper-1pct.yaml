# augreg run paper-1pct [--data cifar100]
# Table 3's All-CNN on 500 images, with the full recipe. 6 cells; two or three hours on two cores.
name: paper-1pct
data:
  source: cifar10
  sampling: random
training:
  precision: float32
  refresh_batch_norm: false
regularizers:
  decay: {strength: published}
evaluation:
  view: tta
grid:
  augmentation: [none, light, heavier]
  regularization: [none, decay+dropout]
  train_percent: 1
