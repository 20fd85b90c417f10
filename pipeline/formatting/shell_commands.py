"""The commands that a verdict or a report prints, quoted for a POSIX shell.

Each names its study version and its workspace, so it means the same after later runs, after an
edit of the study file, and in any working directory.
"""

import json
import re
import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath

from augreg.pipeline.analysis.grouping import Configuration, StudyAnalysis
from augreg.pipeline.analysis.recommendation import BEST
from augreg.pipeline.storage.predictions import load_image_names
from augreg.pipeline.storage.results import StudyResults

_MAX_EXCLUDE_PATTERN_COUNT = 10
# These take the study as their first argument, and the other commands take `--study`.
_STUDY_COMMANDS = ("run", "plan", "verdict", "results", "view")


def format_command(results: StudyResults, name: str, *arguments: str) -> str:
    """Return `augreg NAME ARGUMENTS...` for the study version and the workspace of `results`."""
    version, root = results.version.name, str(results.store.workspace.root)
    words = [version, *arguments] if name in _STUDY_COMMANDS else [*arguments, "--study", version]
    return shlex.join(["augreg", name, *words, "--workspace", root])


def format_run_command(analysis: StudyAnalysis, *settings: str) -> str:
    """Return the study's `run` command with `settings`, each `KEY=VALUE`, as `--set` options."""
    options = (token for setting in settings for token in ("--set", setting))
    return format_command(analysis.results, "run", *options)


def format_push_command(analysis: StudyAnalysis) -> str:
    """Return the command that pushes the recommended model of the study."""
    return format_command(analysis.results, "push", BEST, "serving/")


def format_seeds_setting(analysis: StudyAnalysis, seed_count: int) -> str:
    """Return a setting of `seed_count` seeds. It keeps the current ones to reuse their cells."""
    seeds = sorted({row.seed for row in analysis.results.rows})
    unused = [seed for seed in range(seed_count + len(seeds)) if seed not in seeds]
    return f"grid.seed={format_yaml_list(seeds + unused[: max(0, seed_count - len(seeds))])}"


def format_more_epochs_command(
    analysis: StudyAnalysis, configurations: Sequence[Configuration], *, factor: int
) -> str:
    """Return the `run` command with `factor` times the most epochs among `configurations`."""
    section = "training" if configurations[0].factors.epochs is None else "grid"
    epochs = max(analysis.get_cell(item).training.recipe.epochs for item in configurations)
    return format_run_command(analysis, f"{section}.epochs={factor * epochs}")


def format_lower_rate_command(analysis: StudyAnalysis, rate: float) -> str:
    """Return the `run` command with a tenth of the learning rate `rate`, and at most 0.05."""
    in_grid = any(factors.learning_rate for factors in analysis.factor_combinations)
    lower_rate = min(rate / 10, 0.05)
    return format_run_command(
        analysis, f"{'grid' if in_grid else 'training'}.learning_rate={lower_rate:.2g}"
    )


def format_exclude_command(analysis: StudyAnalysis, class_ids: Sequence[int]) -> str | None:
    """Return the `run` command that adds the images of `class_ids` to `data.exclude`.

    Returns:
        None unless the tested images show a few files or directories that hold these classes.
    """
    record = analysis.results.record
    if not analysis.reference_rows:
        return None
    labels = analysis.scorer.labels.tolist()
    patterns = {}
    for name, label in zip(load_image_names(analysis.reference_rows), labels, strict=True):
        if label in class_ids:
            parents = PurePosixPath(name).parents
            directories = (path for path in parents if path.name == record.data.classes[label])
            patterns[str(next(directories, name))] = label
    # `data.exclude` takes paths, and an image inside a container file is named `FILE#INDEX`.
    has_paths = not any(re.search(r"#\d+$", pattern) for pattern in patterns)
    is_complete = set(patterns.values()) == set(class_ids)
    if not has_paths or not is_complete or len(patterns) > _MAX_EXCLUDE_PATTERN_COUNT:
        return None
    excluded = [*record.study.data.exclude, *patterns]
    return format_run_command(analysis, f"data.exclude={format_yaml_list(excluded)}")


def format_yaml_list(values: Sequence[object]) -> str:
    """Return `values` as a YAML flow sequence without spaces."""
    return json.dumps(values, separators=(",", ":"), ensure_ascii=False)
