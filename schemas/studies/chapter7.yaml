# augreg run chapter7
# The regularizers of the Deep Learning book's chapter 7, on a fifth of the digits. No GPU needed.
# `tied` is left out, since it needs a model of yours.
name: chapter7
data:
  source: digits
networks:
  small-wrn: {kind: wrn, depth: 10, width: 0.4}
grid:
  - regularization:
      - none
      - decay
      - l1
      - max-norm
      - weight-noise
      - dropout
      - input-noise
      - hidden-noise
      - sparse-activations
      - label-smoothing
      - early-stopping
      - multitask
      - adversarial
      - virtual-adversarial
      - double-backprop
      - tangent-prop
      - manifold-tangent
    train_percent: 20
    seed: [0, 1, 2]
  - augmentation: [light, heavier, cutout, mixup, cutmix]
    train_percent: 20
    seed: [0, 1, 2]
  - network: small-wrn
    regularization: [none, stochastic-depth]
    train_percent: 20
    seed: [0, 1, 2]
training:
  epochs: 40
  width: 0.25
  batch_size: 32
  learning_rate: 0.05
evaluation:
  extra_views: [mc_dropout, noise, fgsm]
