"""Exported models: their signatures, test-time augmentation and robustness evaluation."""
