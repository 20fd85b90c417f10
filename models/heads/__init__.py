"""The heads of `grid.head`, which train on a frozen network's features in NumPy and SciPy."""
