"""The metrics that are defined on each TFMA slice."""

from collections.abc import Container

from augreg.schemas import feature_keys


def is_metric_defined(metric: str, sliced_by: Container[str]) -> bool:
    """Return whether `metric` is defined on a slice by the features `sliced_by`.

    F1 needs false positives, which a slice by class or superclass does not contain.
    """
    return metric != "macro_f1" or not (
        "class" in sliced_by or feature_keys.SUPERCLASS in sliced_by
    )
