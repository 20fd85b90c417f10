"""Cache keys, the DAG of a study's nodes, and the manifest that ties source code to revisions."""
