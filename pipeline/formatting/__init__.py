"""All sentences, tables and shell commands that describe results."""
