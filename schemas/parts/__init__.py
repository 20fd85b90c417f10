"""Specs of the plugins: networks, augmentations, regularizers, optimizers and schedules."""
