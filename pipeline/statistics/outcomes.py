"""Classifies the confidence interval of a difference against zero and an equivalence margin."""

from enum import StrEnum

from augreg.pipeline.statistics.confidence_intervals import CONFIDENCE_LEVEL, Estimate


class Outcome(StrEnum):
    """How a treatment compares with its control. The values are `word` in `verdict --json`."""

    SUPERIOR = "helps"
    INFERIOR = "hurts"
    EQUIVALENT = "no difference beyond the margin"
    NON_SUPERIOR = "adds less than the margin"
    NON_INFERIOR = "loses less than the margin"
    INCONCLUSIVE = "not settled"
    AT_CHANCE = "no verdict"  # one side is not significantly above chance

    @property
    def is_conclusive(self) -> bool:
        """Whether the outcome answers the comparison."""
        return self not in (Outcome.INCONCLUSIVE, Outcome.AT_CHANCE)

    def reverse(self) -> "Outcome":
        """Return the outcome with the treatment and the control exchanged."""
        return {
            Outcome.SUPERIOR: Outcome.INFERIOR,
            Outcome.INFERIOR: Outcome.SUPERIOR,
            Outcome.NON_SUPERIOR: Outcome.NON_INFERIOR,
            Outcome.NON_INFERIOR: Outcome.NON_SUPERIOR,
        }.get(self, self)


def classify_interval(
    estimate: Estimate, *, margin: float, level: float = CONFIDENCE_LEVEL, one_sided: bool = True
) -> Outcome:
    """Classify the interval (low, high) of treatment minus control (Piaggio et al., 2012).

    The first rule that applies decides:

        one seed, so no seed variance     INCONCLUSIVE
        -margin < low and high < margin   EQUIVALENT
        low > 0                           SUPERIOR
        high < 0                          INFERIOR
        `one_sided` and high < margin     NON_SUPERIOR
        otherwise                         INCONCLUSIVE

    Args:
        estimate: The difference.
        margin: The equivalence margin, from 0 to 1.
        level: The two-sided confidence level.
        one_sided: Whether the treatment only adds to the control, so that an upper bound on its
            gain is conclusive.
    """
    if estimate.seed_count < 2:
        return Outcome.INCONCLUSIVE
    low, high = estimate.compute_interval(level)
    if -margin < low and high < margin:
        return Outcome.EQUIVALENT
    if low > 0 or high < 0:
        return Outcome.SUPERIOR if low > 0 else Outcome.INFERIOR
    return Outcome.NON_SUPERIOR if one_sided and high < margin else Outcome.INCONCLUSIVE
