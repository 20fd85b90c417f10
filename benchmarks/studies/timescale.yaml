# python -m benchmarks.held_out CIFAR10_BINARY_DIRECTORY benchmarks/studies/timescale.yaml
data: {source: cifar10}
networks:
  allcnn: {width: 0.25}
  quick: {width: 0.25}
regularizers:
  t2: {kind: decay, strength: {timescale: 2}}
  t1: {kind: decay, strength: {timescale: 1}}
  t0.5: {kind: decay, strength: {timescale: 0.5}}
  t0.25: {kind: decay, strength: {timescale: 0.25}}
grid:
  - network: allcnn
    epochs: [10, 100]
    image_size: 16
    augmentation: light
    regularization: [none, t2, t1, t0.5, t0.25]
    seed: [0, 1]
  - network: quick
    epochs: 24
    augmentation: light
    regularization: [none, t2, t1, t0.5, t0.25]
    seed: [0, 1]
