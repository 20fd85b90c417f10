"""Running a study: worker processes that launch nodes of the graph."""
