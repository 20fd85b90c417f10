"""Builds the chart sections of a study's report."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from augreg.pipeline.analysis.grouping import Configuration, FixedFactors, StudyAnalysis
from augreg.pipeline.formatting.configurations import (
    describe_augmentation,
    describe_factors,
    describe_metric,
    describe_regularization,
    describe_techniques,
    describe_unfinished_seeds,
)
from augreg.pipeline.report.chart_geometry import Bar, Line, Scale, Section, assign_colors
from augreg.pipeline.statistics.jackknife import Floats
from augreg.schemas.records.history import History
from augreg.schemas.records.results import Result
from augreg.schemas.study.config import NONE

_MAX_CLASS_COUNT = 10
_MAX_CURVE_POINT_COUNT = 60
_MAX_CURVES_PER_PANEL = 9
_DASH_PATTERN_COUNT = 4

_BarPanels = dict[str, list[Bar]]


class ChartBuilder:
    """Builds the charts of one study.

    Args:
        analysis: The study.
        histories: The training history of each trained cell, by cell id.
    """

    def __init__(self, analysis: StudyAnalysis, histories: dict[str, History]) -> None:
        self._analysis, self._histories = analysis, histories
        self._colors = assign_colors(item.augmentation for item in analysis.rows)
        self._score_unit = f"{describe_metric(analysis)}, %"
        self._configurations = analysis.sorted_configurations

    def build_sections(self) -> list[Section]:
        """Return the sections for which the study's grid has data."""
        if not self._analysis.reference_rows:
            return []
        sections = [
            Section(
                "Augmentation and regularization",
                "Bars are mean scores on held-out images, and dots are seeds. A diamond is the "
                "score on the models' own training images. The more it leads, the more they "
                "overfit.",
                self._score_unit,
                self._build_factor_panels(self._list_scores, with_train_score=True),
            ),
            self._build_data_size_section(),
            Section(
                "Depth and network",
                "Dots are seeds.",
                self._score_unit,
                self._build_network_panels(),
            ),
            Section(
                "Classes helped and hurt",
                "The change in each class's recall against no augmentation, for the classes that "
                "changed most. Few images stand behind each bar, so take these as hints.",
                "change in recall, points",
                self._build_class_panels(),
            ),
            Section(
                "Gain from test-time augmentation",
                "What averaging over augmented views of each test image adds to the score.",
                "points",
                self._build_factor_panels(partial(self._average_folds, _compute_tta_gain)),
            ),
            Section(
                "Weight norms",
                "The root of the summed squares of all kernels.",
                "norm",
                self._build_factor_panels(
                    partial(self._average_folds, lambda row: row.weight_norm or 0)
                ),
                clips_outliers=True,
            ),
            build_curve_section(self._build_curve_panels()),
        ]
        return [section for section in sections if section.bars or section.lines]

    def _list_scores(self, configuration: Configuration) -> list[float]:
        """List the score of each finished seed, in percent."""
        return [
            100 * self._analysis.compute_seed_score(configuration, seed).score
            for seed in self._analysis.get_rows_by_seed(configuration)
        ]

    def _average_folds(
        self, get_value: Callable[[Result], float], configuration: Configuration
    ) -> list[float]:
        """Return the mean of `get_value` over the folds of each finished seed."""
        seeds = self._analysis.get_rows_by_seed(configuration).values()
        return [float(np.mean([get_value(row) for row in rows])) for rows in seeds]

    def _build_bar(
        self,
        configuration: Configuration,
        group: str,
        values: list[float],
        marker: float | None = None,
    ) -> Bar:
        label = describe_augmentation(configuration)
        note = describe_unfinished_seeds(self._analysis, configuration)
        return Bar(group, label, self._colors[configuration.augmentation], values, note, marker)

    def _build_factor_panels(
        self, list_values: Callable[[Configuration], list[float]], *, with_train_score: bool = False
    ) -> _BarPanels:
        """Build a panel for each combination of fixed factors."""
        panels = defaultdict(list)
        for configuration in self._configurations:
            score = self._analysis.get_train_score(configuration) if with_train_score else None
            group, values = describe_regularization(configuration), list_values(configuration)
            bar = self._build_bar(configuration, group, values, score and 100 * score)
            panels[describe_setting(self._analysis, configuration.factors)].append(bar)
        return panels

    def _group_along_axis(self, axis: str) -> dict[str, list[Configuration]]:
        """Return groups, by title, in which `axis` varies and otherwise only the augmentation."""
        other_axes = [name for name in _list_named_axes(self._analysis) if name != axis]
        groups = defaultdict(list)
        for configuration in self._configurations:
            factors = describe_factors(configuration.factors, other_axes)
            title = ", ".join(filter(None, (factors, describe_regularization(configuration))))
            groups[title].append(configuration)
        return {
            title: members
            for title, members in groups.items()
            if len({member.factors for member in members}) > 1
        }

    def _build_network_panels(self) -> _BarPanels:
        return {
            title: [
                self._build_bar(member, member.factors.network, self._list_scores(member))
                for member in members
            ]
            for title, members in self._group_along_axis("network").items()
        }

    def _build_data_size_section(self) -> Section:
        panels = {
            title: [
                self._build_data_size_line(
                    [member for member in reversed(members) if member.augmentation == name]
                )
                for name in dict.fromkeys(member.augmentation for member in members)
            ]
            for title, members in self._group_along_axis("train_percent").items()
        }
        sizes = sorted({factors.train_percent for factors in self._analysis.factor_combinations})
        return Section(
            "Less data",
            "Means over seeds. A hollow point lacks some of its seeds.",
            self._score_unit,
            lines=panels,
            x_scale=Scale(sizes[0], sizes[-1], sizes, is_logarithmic=True),
            x_unit="% of the training images",
        )

    def _build_data_size_line(self, members: list[Configuration]) -> Line:
        points, notes = [], {}
        for member in members:
            size, estimate = member.factors.train_percent, self._analysis.estimate_score(member)
            points.append((size, 100 * estimate.mean if estimate else None))
            if note := describe_unfinished_seeds(self._analysis, member):
                notes[size] = f"at {size:g}%, {note}"
        return Line(
            label=describe_augmentation(members[0]),
            color=self._colors[members[0].augmentation],
            points=points,
            incomplete_x=list(notes),
            notes=list(notes.values()),
        )

    def _build_class_panels(self) -> _BarPanels:
        """Build a panel for each augmentation, with its largest gains and losses in recall."""
        analysis, panels = self._analysis, {}
        classes = analysis.results.record.data.classes
        tested_ids, side_count = np.unique(analysis.scorer.labels), _MAX_CLASS_COUNT // 2
        finished = dict.fromkeys(filter(analysis.get_rows_by_seed, self._configurations))
        for treatment in finished:
            control = treatment._replace(augmentation=NONE)
            if treatment == control or treatment.regularization != NONE or control not in finished:
                continue
            changes = self._compute_recalls(treatment) - self._compute_recalls(control)
            ranked_ids = tested_ids[np.argsort(-changes[tested_ids], kind="stable")].tolist()
            color = self._colors[treatment.augmentation]
            setting = describe_setting(analysis, treatment.factors)
            panels[f"{describe_augmentation(treatment)}: {setting}"] = [
                Bar("", classes[class_id], color, [float(changes[class_id])])
                for class_id in dict.fromkeys(ranked_ids[:side_count] + ranked_ids[-side_count:])
            ]
        return panels

    def _compute_recalls(self, configuration: Configuration) -> Floats:
        """Return each class's mean recall over the finished seeds, in percent."""
        analysis = self._analysis
        recalls = [
            analysis.scorer.compute_recalls(
                analysis.load_predictions(configuration, seed).predicted
            )
            for seed in analysis.get_rows_by_seed(configuration)
        ]
        return np.asarray(100 * np.mean(recalls, axis=0))

    def _build_curve_panels(self) -> dict[str, list[Line]]:
        panels = {}
        for factors in dict.fromkeys(item.factors for item in self._configurations):
            members = [item for item in self._configurations if item.factors == factors]
            has_enough_dashes = (
                len({item.regularization for item in members}) <= _DASH_PATTERN_COUNT
            )
            size = _MAX_CURVES_PER_PANEL if has_enough_dashes else _DASH_PATTERN_COUNT
            for start in range(0, len(members), size):
                suffix = f", part {start // size + 1}" if len(members) > size else ""
                lines = self._build_curves(members[start : start + size])
                panels[describe_setting(self._analysis, factors) + suffix] = lines
        return panels

    def _build_curves(self, members: list[Configuration]) -> list[Line]:
        regularizations = list(dict.fromkeys(member.regularization for member in members))
        lines = []
        for member in members:
            rows = self._analysis.list_done_rows(member)
            note = describe_unfinished_seeds(self._analysis, member)
            lines.append(
                Line(
                    describe_techniques(member),
                    self._colors[member.augmentation],
                    compute_mean_curve(self._histories.get(row.cell) for row in rows),
                    dash_index=regularizations.index(member.regularization),
                    notes=[note] if note else [],
                )
            )
        return lines


def describe_setting(analysis: StudyAnalysis, factors: FixedFactors) -> str:
    """Describe the network of `factors`, and those of its other axes that vary in the study."""
    return describe_factors(factors, _list_named_axes(analysis))


def _list_named_axes(analysis: StudyAnalysis) -> list[str]:
    return list(dict.fromkeys(["network", *analysis.varied_axes]))


def compute_mean_curve(histories: Iterable[History | None]) -> list[tuple[float, float | None]]:
    """Return evenly spaced (epoch, mean loss) points, up to the end of the shortest history."""
    curves = [[epoch.loss for epoch in history.epochs] for history in histories if history]
    if not (epoch_count := min(map(len, curves), default=0)):
        return []
    losses = np.mean([curve[:epoch_count] for curve in curves], axis=0)
    indices = np.unique(np.linspace(0, epoch_count - 1, _MAX_CURVE_POINT_COUNT).round().astype(int))
    return [
        (index + 1, float(losses[index]) if np.isfinite(losses[index]) else None)
        for index in indices.tolist()
    ]


def build_curve_section(panels: dict[str, list[Line]]) -> Section:
    """Return the section of loss curves. It omits a panel in which no line has a point."""
    epochs = [x for lines in panels.values() for line in lines for x, _ in line.points]
    return Section(
        "Training loss",
        "Cross-entropy on the augmented training images, as a mean over seeds.",
        "training loss",
        lines={
            title: lines for title, lines in panels.items() if any(line.points for line in lines)
        },
        x_scale=Scale.from_values([0, 4, *epochs]),
        x_unit="epoch",
    )


def _compute_tta_gain(row: Result) -> float:
    return 100 * ((row.get_score("tta") or 0) - (row.get_score("plain") or 0))
