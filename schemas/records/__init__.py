"""The models that a workspace stores: cells, results, dataset summaries and model cards."""
