# augreg run paper-table4 [--data cifar100]
# Tables 4 and 6: shallower and deeper networks, beside All-CNN. 18 cells; needs GPUs.
name: paper-table4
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
  - network: [allcnn-shallower, allcnn, allcnn-deeper]
    augmentation: [none, light, heavier]
    regularization: [decay+dropout, none]
