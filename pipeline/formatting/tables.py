"""Score tables in the layout of the paper, with mean, interval and n, in Markdown and LaTeX."""

import re
from collections.abc import Sequence

from augreg.pipeline.analysis.grouping import Configuration, FixedFactors, StudyAnalysis
from augreg.pipeline.formatting.configurations import (
    MISSING_SCORE,
    describe_factors,
    describe_metric,
    format_score,
    format_train_image_count,
)
from augreg.pipeline.storage.results import StudyResults

_LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
_CAPTION = (
    "Mean over seeds in percent, ± half the 95% interval over seeds and test images. With n = 1 "
    f"the interval leaves out training noise. {MISSING_SCORE} marks a gap."
)


def format_markdown(studies: Sequence[StudyResults]) -> str:
    """Return a Markdown table with a row for each configuration and a column for each study."""

    def format_row(values: list[str]) -> str:
        escaped = (re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", value) for value in values)
        return f"| {' | '.join(escaped)} |"

    header, *rows = _build_table(studies)
    separator = "|" + "---|" * len(header)
    return "\n".join([format_row(header), separator, *map(format_row, rows), "", _CAPTION])


def format_latex(studies: Sequence[StudyResults]) -> str:
    """Return the table of `format_markdown` in LaTeX. It needs no package."""
    table = _build_table(studies)
    header, *rows = (" & ".join(map(_escape_latex, values)) + r" \\" for values in table)
    alignments = "l" * (len(table[0]) - len(studies)) + "r" * len(studies)
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering\small",
            rf"\begin{{tabular}}{{{alignments}}}",
            r"\hline",
            header,
            r"\hline",
            *rows,
            r"\hline",
            r"\end{tabular}",
            rf"\caption{{{_escape_latex(_CAPTION)}}}",
            r"\end{table}",
        ]
    )


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(char) or _replace_unsupported(char) for char in text)


def _replace_unsupported(character: str) -> str:
    """Return `character`, or its code point if pdfLaTeX rejects it, as most beyond Latin-1."""
    is_latin = character.isascii() or (character.isalpha() and "À" <= character <= "ÿ")
    return character if is_latin and character not in "ÐðÞþ" else f"(U+{ord(character):04X})"


def _build_table(studies: Sequence[StudyResults]) -> list[list[str]]:
    """Return the header, followed by a row for each configuration of any of `studies`."""
    analyses = [StudyAnalysis(results) for results in studies]
    configurations = _list_configurations(analyses)
    optional_axes = list(FixedFactors._field_defaults)
    training = {item: describe_factors(item.factors, optional_axes) for item in configurations}
    has_training = any(training.values())
    header = ["Network", *(["Training"] if has_training else [])]
    header += ["Data", "Regularization", "BN", "Augmentation"]
    has_unique_labels = len({item.record.study.data.label for item in studies}) == len(studies)
    for analysis in analyses:
        name = analysis.results.record.study.data.label
        if not has_unique_labels:
            name += f", {analysis.results.version.name}"
        header.append(f"{name}: {describe_metric(analysis)}")
    return [header] + [
        [
            configuration.factors.network,
            *([training[configuration]] if has_training else []),
            _format_data_size(analyses, configuration),
            configuration.regularization,
            "yes" if configuration.factors.batch_norm else "no",
            configuration.augmentation,
            *(format_score(analysis, configuration) for analysis in analyses),
        ]
        for configuration in configurations
    ]


def _list_configurations(analyses: Sequence[StudyAnalysis]) -> list[Configuration]:
    """List the distinct configurations, grouped by factors and then by regularization."""
    configurations = dict.fromkeys(item for analysis in analyses for item in analysis.rows)
    combinations = list(dict.fromkeys(item.factors for item in configurations))
    blocks = list(dict.fromkeys((item.factors, item.regularization) for item in configurations))
    blocks.sort(key=lambda block: combinations.index(block[0]))
    return sorted(
        configurations, key=lambda item: blocks.index((item.factors, item.regularization))
    )


def _format_data_size(analyses: Sequence[StudyAnalysis], configuration: Configuration) -> str:
    """Format the requested `train_percent`, with each study's actual number of images."""
    counts = (format_train_image_count(item.rows.get(configuration, ())) for item in analyses)
    actual = " / ".join(dict.fromkeys(filter(None, counts)))
    requested = f"{configuration.factors.train_percent:g}%"
    return f"{requested} ({actual} images)" if actual else requested
