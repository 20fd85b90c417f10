"""Determines which cells of a study will run, and estimates their time and disk usage."""
