"""The ids of the nodes that calibrate a final model.

No study record lists them, since they depend on which cells of the configuration have finished.
"""

from collections.abc import Sequence
from typing import NamedTuple

from augreg.pipeline.fingerprint.revisions import STEPS
from augreg.schemas.records.results import CellNodeIds
from augreg.schemas.records.steps import Step, make_node_id


class CalibrationNodes(NamedTuple):
    """The Calibrator of a final model, and the Exporter that applies its temperature."""

    cells: tuple[CellNodeIds, ...]  # whose held-out predictions the temperature is fitted to
    eval_mode: str
    calibrator: str
    exporter: str


def resolve_calibration(
    final: CellNodeIds, cells: Sequence[CellNodeIds], eval_mode: str
) -> CalibrationNodes:
    """Return the nodes that calibrate `final` on the predictions of `cells` in `eval_mode`."""
    evaluator_ids = sorted({planned.evaluator for planned in cells})
    calibrator_id = make_node_id(
        Step.CALIBRATOR, evaluator_ids, eval_mode, STEPS[Step.CALIBRATOR].revision
    )
    # `final.exporter` has the revision that the study ran with, which may be an earlier one.
    exporter_id = make_node_id(
        Step.EXPORTER, final.exporter, calibrator_id, STEPS[Step.EXPORTER].revision
    )
    return CalibrationNodes(tuple(cells), eval_mode, calibrator_id, exporter_id)
