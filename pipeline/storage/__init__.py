"""Reads and writes a workspace's ML Metadata and artifacts, without importing TFX."""
