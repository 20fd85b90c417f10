"""The argument from which a step's `create_component` takes its settings."""

from dataclasses import dataclass
from pathlib import Path

from augreg.schemas.records.cell import Cell
from augreg.schemas.records.results import CellNodeIds
from augreg.schemas.study.study_record import StudyRecord


@dataclass(frozen=True)
class NodeContext:
    """The study, the cell and the directories of one node."""

    record: StudyRecord
    planned: CellNodeIds | None  # None for a step that runs once per data set
    instance: str  # empty unless the step has several nodes
    workspace_directory: Path
    # Outside the node's output directories, which TFX creates again for each attempt.
    checkpoint_directory: Path
    tensorboard_root: Path

    @property
    def cell(self) -> Cell:
        """The cell of the node."""
        assert self.planned, "a step in DATA_SPECS has no cell"
        return self.planned.cell

    @property
    def tensorboard_directory(self) -> Path:
        """The directory of the cell's learning curves."""
        assert self.planned, "a step in DATA_SPECS has no cell"
        return self.tensorboard_root / self.cell.id / self.planned.trainer
