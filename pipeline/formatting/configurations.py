"""Names and short descriptions of configurations and their scores."""

from collections.abc import Sequence

from augreg.pipeline.analysis.data_efficiency import EquivalentData
from augreg.pipeline.analysis.grouping import Configuration, FixedFactors, StudyAnalysis
from augreg.pipeline.formatting.units import format_count
from augreg.schemas.records.results import METRIC_NAMES, Result
from augreg.schemas.study.config import NONE

MISSING_SCORE = "--"


def describe_metric(analysis: StudyAnalysis) -> str:
    """Name the study's metric and evaluation mode, such as `TTA balanced accuracy`."""
    name = METRIC_NAMES[analysis.results.record.metric]
    return f"TTA {name}" if analysis.results.view == "tta" else name


def describe_factors(factors: FixedFactors, axes: Sequence[str] = FixedFactors._fields) -> str:
    """Describe the values of `axes` that are set, such as `allcnn, 10% of the data`."""
    phrases = {
        "network": factors.network,
        "batch_norm": f"{'with' if factors.batch_norm else 'without'} batch normalization",
        "train_percent": f"{factors.train_percent:g}% of the data",
        "epochs": f"{factors.epochs} {'epoch' if factors.epochs == 1 else 'epochs'}",
        "learning_rate": f"learning rate {factors.learning_rate}",
        "optimizer": factors.optimizer,
        "image_size": f"{factors.image_size} pixels",
        "head": describe_head(factors.head),
    }
    return ", ".join(str(phrases[axis]) for axis in axes if getattr(factors, axis) is not None)


def describe_head(head: str | None) -> str:
    """Name a value of `grid.head`, or the head of a frozen network without that axis."""
    return f"{head} head" if head else "linear probe"


def describe_augmentation(configuration: Configuration) -> str:
    """Return a phrase such as `light augmentation` or `no augmentation`."""
    name = configuration.augmentation
    return f"{'no' if name == NONE else name} augmentation"


def describe_regularization(configuration: Configuration) -> str:
    """Return a phrase such as `decay+dropout` or `no regularizer`."""
    name = configuration.regularization
    return "no regularizer" if name == NONE else name


def describe_techniques(configuration: Configuration) -> str:
    """Return a phrase such as `light augmentation with dropout`."""
    regularization = describe_regularization(configuration)
    if configuration.augmentation != NONE:
        return f"{describe_augmentation(configuration)} with {regularization}"
    if configuration.regularization != NONE:
        return f"{regularization} without augmentation"
    return "no augmentation and no regularizer"


def describe_configuration(analysis: StudyAnalysis, configuration: Configuration) -> str:
    """Describe the techniques of `configuration`, and the factors that vary in the study."""
    techniques = describe_techniques(configuration)
    factors = describe_factors(configuration.factors, analysis.varied_axes)
    return f"{techniques} ({factors})" if factors else techniques


def describe_strengths(rows: Sequence[Result]) -> str:
    """Describe the regularizers of `rows`, such as `decay 0.001, dropout tuned to 0.1 … 0.3`."""
    phrases = []
    for kind, strength in rows[0].strengths.items():
        tuned = sorted({f"{row.tuned[kind]:.2g}" for row in rows if kind in row.tuned}, key=float)
        if tuned:
            phrases.append(f"{kind} tuned to {' … '.join(dict.fromkeys([tuned[0], tuned[-1]]))}")
        elif isinstance(strength, float):
            phrases.append(f"{kind} {strength:.3g}")
        else:
            phrases.append(f"{kind} {strength}")
    if rows[0].semi_supervised:
        phrases.append("semi-supervised")
    return ", ".join(phrases)


def describe_unfinished_seeds(analysis: StudyAnalysis, configuration: Configuration) -> str:
    """Return a phrase such as `1 of 3 seeds diverged`; empty if all seeds have finished."""
    planned = format_count(len(analysis.list_planned_seeds(configuration)), "seed")
    counts = analysis.count_unfinished_seeds(configuration)
    return ", ".join(f"{count} of {planned} {status}" for status, count in counts.items())


def format_train_image_count(rows: Sequence[Result]) -> str:
    """Format the number of training images of `rows`, such as `140` or `50 to 70`."""
    counts = sorted(row.train_examples for row in rows if row.train_examples)
    return " to ".join(dict.fromkeys(f"{count:,}" for count in counts[:1] + counts[-1:]))


def format_score(analysis: StudyAnalysis, configuration: Configuration) -> str:
    """Format a mean score in percent, such as `91.20 ± 0.61 (n = 2, 1 diverged)`.

    An interval that is clipped at 0 or 100 is written with its ends: `99.50, 98.10 to 100.00`.
    """
    if configuration not in analysis.rows:
        return MISSING_SCORE
    counts = analysis.count_unfinished_seeds(configuration)
    details = [f"{count} {status}" for status, count in counts.items()]
    text = MISSING_SCORE
    if estimate := analysis.estimate_score(configuration):
        text = f"{100 * estimate.mean:.2f} ± {100 * estimate.compute_half_width():.2f}"
        low, high = estimate.compute_interval()
        if low == 0 or high == 1:
            text = f"{100 * estimate.mean:.2f}, {100 * low:.2f} to {100 * high:.2f}"
        details.insert(0, f"n = {estimate.seed_count}")
    return f"{text} ({', '.join(details)})" if details else text


def format_equivalent_data(data: EquivalentData) -> str:
    """Return a range such as `31.6% to 56.2%` or `more than 100%`."""
    if data.max_percent is None:
        return f"more than {data.min_percent:.3g}%"
    return f"{data.min_percent:.3g}% to {data.max_percent:.3g}%"
