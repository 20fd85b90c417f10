# python -m benchmarks.held_out CIFAR10_BINARY_DIRECTORY benchmarks/studies/interpolation.yaml
data: {source: cifar10}
augmentations:
  light-nearest: {kind: light, interpolation: nearest}
  light-bilinear: {kind: light, interpolation: bilinear}
  heavier-nearest: {kind: heavier, interpolation: nearest}
  heavier-bilinear: {kind: heavier, interpolation: bilinear}
grid:
  network: quick
  augmentation: [heavier-nearest, heavier-bilinear, light-nearest, light-bilinear]
  seed: [0, 1, 2, 3, 4, 5]
training: {epochs: 24, width: 0.25}
