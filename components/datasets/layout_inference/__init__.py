"""Infer the layout of a data set, as the `data` settings that the readers follow.

Detectors inspect the files and return scored results (`detection`). They never raise an ambiguity.
`infer` chooses the best result, and is the only module here that asks the user a question.
"""
