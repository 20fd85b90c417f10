"""The HTML report: static files that work offline."""
