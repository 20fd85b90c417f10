"""Data classes and validation for studies, cells and results. No module imports TensorFlow."""
