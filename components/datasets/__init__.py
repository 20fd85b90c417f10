"""Read, validate, index and split image data sets, without importing TFX."""
