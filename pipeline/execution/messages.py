"""The tasks that a worker receives, and the events that it sends back."""

from dataclasses import dataclass

from augreg.pipeline.fingerprint.calibration_keys import CalibrationNodes
from augreg.schemas.records.pushed_version import PushRequest
from augreg.schemas.records.results import CellNodeIds


@dataclass(frozen=True)
class PrepareData:
    """Launches nodes of the data set, in order."""

    nodes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class SampleSubset:
    """Launch only the SubsetSampler of a cell."""

    planned: CellNodeIds


@dataclass(frozen=True, eq=False)
class Preflight:
    """Runs one training step and one evaluation batch of a cell."""

    planned: CellNodeIds


@dataclass(frozen=True)
class RunCell:
    """Launches the nodes of a cell."""

    index: int  # into the record's cells


@dataclass(frozen=True)
class WriteReport:
    """Launches the Advisor and the Report that have these ids."""

    advisor_id: str
    report_id: str


@dataclass(frozen=True)
class TrainFinal:
    """Launches the nodes of a final model."""

    index: int  # into the record's finals


@dataclass(frozen=True, eq=False)
class Export:
    """Launches the Exporter of a trained cell, or the nodes of `calibration` if it is set."""

    planned: CellNodeIds
    calibration: CalibrationNodes | None


@dataclass(frozen=True, eq=False)
class Push:
    """Pushes the model of `planned`, if the predictions of `judged_by` reach `threshold`."""

    planned: CellNodeIds
    judged_by: tuple[CellNodeIds, ...]
    threshold: tuple[str, str, float]  # the metric, the evaluation mode and the minimum score
    request: PushRequest
    calibration: CalibrationNodes | None


Task = PrepareData | SampleSubset | Preflight | RunCell | TrainFinal | WriteReport | Export | Push


@dataclass(frozen=True)
class Ready:
    """The worker has finished its imports."""

    device: str
    threads: int


@dataclass(frozen=True)
class Started:
    """The worker is about to launch `node`."""

    node: str


@dataclass(frozen=True)
class Finished:
    """The task succeeded."""

    node: str  # the id of the task's last node


@dataclass(frozen=True)
class Failed:
    """The task, or the worker's initialization, raised an exception."""

    reason: str
    is_bad_input: bool = False
    is_disk_full: bool = False
