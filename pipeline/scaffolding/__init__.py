"""Implements `augreg init`, which writes a study file for a dataset."""
