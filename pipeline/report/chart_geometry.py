"""The data and scales of charts. Templates draw them as HTML and SVG, so that labels can wrap."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

_MAX_TICK_INTERVAL_COUNT = 6
_MIN_LABEL_DISTANCE = 9  # in percent of an axis
_MAX_RATIO_TO_QUARTILE = 4
_PAPER_COLORS = {"none": "#98a2ad", "light": "#56a9dd", "heavier": "#2a6fb0"}
_COLORS = ("#1b9e77", "#d95f02", "#7570b3", "#e7298a", "#66a61e", "#c99700", "#a6761d", "#777777")


def assign_colors(augmentations: Iterable[str]) -> dict[str, str]:
    """Return a CSS color for each augmentation name, to use in every chart."""
    names = [name for name in dict.fromkeys(augmentations) if name not in _PAPER_COLORS]
    return {name: _COLORS[index % len(_COLORS)] for index, name in enumerate(names)} | _PAPER_COLORS


@dataclass(frozen=True)
class Scale:
    """The range and the ticks of an axis."""

    low: float
    high: float
    ticks: Sequence[float]
    is_logarithmic: bool = False

    @classmethod
    def from_values(cls, values: Iterable[float]) -> "Scale":
        """Return a linear scale that contains `values`, with a step of 1, 2 or 5 times 10**k."""
        numbers = list(values) or [0]
        low, high = min(numbers), max(numbers)
        min_step = (high - low) / _MAX_TICK_INTERVAL_COUNT or 1
        decade = 10 ** math.floor(math.log10(min_step))
        step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= min_step)
        first = math.floor(low / step)
        last = max(first + 1, math.ceil(high / step))
        ticks = [round(index * step, 10) for index in range(first, last + 1)]
        return cls(ticks[0], ticks[-1], ticks)

    @property
    def labelled_ticks(self) -> list[float]:
        """The ticks whose labels do not overlap. Of two close ticks, the higher one is kept."""
        ticks = [self.ticks[-1]]
        for tick in reversed(self.ticks[:-1]):
            if self.to_percent(ticks[0]) - self.to_percent(tick) >= _MIN_LABEL_DISTANCE:
                ticks.insert(0, tick)
        return ticks

    def to_percent(self, value: float) -> float:
        """Return the position of `value`, from 0 at `low` to 100 at `high` and beyond."""
        transform = math.log if self.is_logarithmic else float
        low, high = transform(self.low), transform(self.high)
        return round(100 * ((transform(min(value, self.high)) - low) / (high - low)), 1)


def to_plot_coordinates(
    points: Sequence[tuple[float, float]], x_scale: Scale, y_scale: Scale
) -> list[tuple[float, float]]:
    """Map `points` into an SVG plot of 300 by 180 units, whose origin is at the top left."""
    return [
        (round(3 * x_scale.to_percent(x), 1), round(180 - 1.8 * y_scale.to_percent(y), 1))
        for x, y in points
    ]


@dataclass(frozen=True)
class Bar:
    """A bar for the mean of `values`, with a dot for each. Without values, only `note` is shown."""

    group: str
    label: str
    color: str
    values: Sequence[float]
    note: str = ""  # describes the missing seeds
    marker: float | None = None

    @property
    def mean(self) -> float:
        """The mean of `values`."""
        return sum(self.values) / len(self.values)


@dataclass(frozen=True)
class Line:
    """One series of a line chart."""

    label: str
    color: str
    points: Sequence[tuple[float, float | None]]  # a y of None interrupts the line
    dash_index: int = 0
    incomplete_x: Sequence[float] = ()  # the x of the points that lack some seeds
    notes: Sequence[str] = ()

    @property
    def segments(self) -> list[list[tuple[float, float]]]:
        """The runs of consecutive points that have a y."""
        segments: list[list[tuple[float, float]]] = [[]]
        for x, y in self.points:
            if y is None:
                segments.append([])
            else:
                segments[-1].append((x, y))
        return [segment for segment in segments if segment]


@dataclass(frozen=True)
class Section:
    """Panels of bars or of lines, by title, which all have the same scales."""

    title: str
    explanation: str
    unit: str  # of the values
    bars: dict[str, list[Bar]] = field(default_factory=dict)
    lines: dict[str, list[Line]] = field(default_factory=dict)
    x_scale: Scale | None = None  # only for lines
    x_unit: str = ""
    clips_outliers: bool = False  # whether the scale omits values far above the upper quartile

    @cached_property
    def scale(self) -> Scale:
        """The scale of the values of all panels."""
        bars = [bar for panel in self.bars.values() for bar in panel]
        lines = (line for panel in self.lines.values() for line in panel)
        values = [value for bar in bars for value in (0, *bar.values, bar.marker or 0)]
        if self.clips_outliers and any(bar.values for bar in bars):
            ordered = sorted(value for bar in bars for value in bar.values)
            limit = _MAX_RATIO_TO_QUARTILE * ordered[3 * (len(ordered) - 1) // 4]
            values = [value for value in values if value <= limit]
        values += [y for line in lines for _, y in line.points if y is not None]
        return Scale.from_values(values)
