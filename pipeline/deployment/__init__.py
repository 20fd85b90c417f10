"""Publishes trained models and uses them: push, predict and the retraining config."""
