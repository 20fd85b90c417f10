"""The commands, one per module. Each module's `main` parses options, calls the API and prints.

The docstring of `main` is the command's help. `api` is lazy, and other slow modules are imported
inside functions, so that `--help` and small queries start fast.
"""
