"""The built-in optimizers. The training step sets their learning rate."""

import keras


def create_sgd(*, momentum: float, nesterov: bool) -> keras.Optimizer:
    """Return stochastic gradient descent with momentum."""
    return keras.optimizers.SGD(momentum=momentum, nesterov=nesterov)


def create_adamw(*, beta_1: float, beta_2: float) -> keras.Optimizer:
    """Return Adam without weight decay. The training step applies any decoupled decay."""
    return keras.optimizers.Adam(beta_1=beta_1, beta_2=beta_2, epsilon=1e-8)
