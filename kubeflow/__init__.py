"""Runs a study on Kubeflow Pipelines."""
