# augreg run paper-table3 [--data cifar100]
# Table 3: fewer training images. 72 cells; needs GPUs.
name: paper-table3
data:
  source: cifar10
  sampling: random
training:
  precision: tensorfloat32
  refresh_batch_norm: false
regularizers:
  decay: {strength: published}
evaluation:
  view: tta
grid:
  - network: [allcnn, wrn]
    augmentation: [none, light, heavier]
    regularization: [decay+dropout, none]
    train_percent: [80, 50, 10, 1]
  - network: allcnn
    augmentation: [none, light, heavier]
    regularization: [decay+dropout, none]
    batch_norm: false
    train_percent: [80, 50, 10, 1]
