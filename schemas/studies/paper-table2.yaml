# augreg run paper-table2 [--data cifar100]
# Tables 2 and 5: switching off explicit regularization. 36 cells; needs GPUs.
name: paper-table2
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
