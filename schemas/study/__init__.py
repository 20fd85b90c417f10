"""The settings of a study, and their expansion into cells."""
