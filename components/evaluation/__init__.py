"""The Evaluator: predictions from the exported model, then metrics and slices in TFMA."""
