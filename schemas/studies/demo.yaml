# augreg run demo
# A narrow network on scikit-learn's 8x8 digits. Each cell trains on 359 images, and each seed tests
# all 1,797. No download, and no GPU.
name: demo
data:
  source: digits
  folds: 2
augmentations:
  # One pixel is an eighth of these images, so they are moved by less, and smoothly.
  slight: {kind: light, shift: 0.06, scale: 0.1, rotation: 10, shear: 0.1, interpolation: bilinear}
grid:
  network: quick
  augmentation: [none, slight]
  regularization: [none, decay+dropout]
  train_percent: 40
  seed: [0, 1, 2]
training:
  epochs: 30
  width: 0.25
