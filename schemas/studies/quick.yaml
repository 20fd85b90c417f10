# augreg run quick [--data PATH] [--set grid.train_percent=10]
# The grid of paper-1pct with the quick network and recipe, and three seeds. 18 cells; for a CPU.
name: quick
data:
  source: cifar10
  sampling: random
evaluation:
  view: tta
grid:
  network: quick
  augmentation: [none, light, heavier]
  regularization: [none, decay+dropout]
  train_percent: 1
  seed: [0, 1, 2]
