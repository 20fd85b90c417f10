# augreg run paper [--data cifar100]
# Every table of the paper. 120 cells; needs GPUs.
name: paper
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
    regularization: [decay+dropout, dropout, none]
    batch_norm: [true, false]
  - network: [allcnn, wrn]
    augmentation: [none, light, heavier]
    regularization: [decay+dropout, none]
    train_percent: [80, 50, 10, 1]
  - network: allcnn
    augmentation: [none, light, heavier]
    regularization: [decay+dropout, none]
    batch_norm: false
    train_percent: [80, 50, 10, 1]
  - network: [allcnn-shallower, allcnn, allcnn-deeper]
    augmentation: [none, light, heavier]
    regularization: [decay+dropout, none]
