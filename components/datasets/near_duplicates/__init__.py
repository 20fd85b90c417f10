"""Detect near-duplicate images by their pixels and by their file names."""
