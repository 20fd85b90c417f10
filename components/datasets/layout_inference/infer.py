"""Choose a layout from the detectors' results, or raise the one question for the user."""

from augreg.components.datasets.dataset_files import DatasetFiles
from augreg.components.datasets.layout_candidates import (
    Ambiguity,
    AmbiguousLayoutError,
    InferredSetting,
    apply_inferred_settings,
    replace_settings,
)
from augreg.components.datasets.layout_inference.class_lists import infer_class_names
from augreg.components.datasets.layout_inference.containers import detect_container
from augreg.components.datasets.layout_inference.detection import InferredLayout
from augreg.components.datasets.layout_inference.image_files import detect_image_files
from augreg.components.datasets.readers.factory import CONTAINERS
from augreg.schemas.errors import InputError
from augreg.schemas.records.dataset_summary import DatasetDiagnostic
from augreg.schemas.study.data_config import DataSettings

_Result = list[InferredSetting] | Ambiguity | InputError


def infer_layout(dataset_files: DatasetFiles, settings: DataSettings) -> list[InferredSetting]:
    """Return the settings that specify the data set's layout, starting with `layout` itself.

    `settings` is the user's `data` section, which constrains the detectors.

    Raises:
        AmbiguousLayoutError: If several layouts are plausible, even if one is the default.
        InputError: If no layout applies.
    """
    return _get_settings_or_raise(_detect_layout(dataset_files, settings))


def resolve_layout(
    dataset_files: DatasetFiles, settings: DataSettings
) -> tuple[DataSettings, list[DatasetDiagnostic]]:
    """Complete the layout of a study's `settings`, accepting the default of each ambiguity.

    Returns:
        The resolved settings, and a diagnostic for each default that was accepted.

    Raises:
        AmbiguousLayoutError: If several layouts are plausible and none is the default.
        InputError: If no layout applies.
    """
    diagnostics: list[DatasetDiagnostic] = []
    while not is_layout_specified(settings):
        result = _detect_layout(dataset_files, settings)
        if not isinstance(result, Ambiguity) or result.default is None:
            # Only `init` infers `group`, since that moves images between a study's splits.
            inferred = [item for item in _get_settings_or_raise(result) if item.key != "group"]
            return apply_inferred_settings(settings, inferred), diagnostics
        settings = replace_settings(settings, result.default.settings)
        text = f"{result.question} {result.default.description}; `augreg init` shows other ways."
        diagnostics.append(DatasetDiagnostic(kind="other", text=text))
    return settings, diagnostics


def is_layout_specified(settings: DataSettings) -> bool:
    """Return whether `settings` has a layout and all the keys that its reader requires."""
    has_label = settings.label_column or settings.label_columns
    required_values: dict[str | None, object] = {
        None: False,
        "folders": settings.levels,
        "names": settings.label_pattern,
        "parquet": settings.path_column and settings.label_column,
        "table": settings.tables
        and settings.path_column
        and (has_label or settings.levels or settings.label_pattern),
    }
    return bool(required_values.get(settings.layout, True))


def _detect_layout(dataset_files: DatasetFiles, settings: DataSettings) -> _Result:
    containers = (detect_container(name, dataset_files, settings) for name in CONTAINERS)
    detection = next(filter(None, containers), None) or detect_image_files(dataset_files, settings)
    layout = detection.result
    if not isinstance(layout, InferredLayout):
        return layout
    inferred = [InferredSetting("layout", layout.name, layout.reason), *layout.settings]
    class_names = infer_class_names(dataset_files, apply_inferred_settings(settings, inferred))
    return class_names if isinstance(class_names, Ambiguity) else inferred + class_names


def _get_settings_or_raise(result: _Result) -> list[InferredSetting]:
    if isinstance(result, Ambiguity):
        raise AmbiguousLayoutError(result.question, result.candidates)
    if isinstance(result, InputError):
        raise result
    return result
