"""Decisions about a study's results, returned as data. `formatting` turns them into text."""
