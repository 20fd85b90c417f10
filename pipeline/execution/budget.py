"""Counts the replicates that fit a time budget. It depends on time alone, never on a score."""

import time

from augreg.schemas.study.grid import MAX_CELLS
from augreg.schemas.study.study_record import StudyRecord


class Budget:
    """A deadline `seconds` after construction, and the throughput measured so far.

    A replicate is one more seed of every configuration and fold.
    """

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._measured_seconds = self._overhead_seconds = 0.0
        self._measured_cell_count = 0

    def record_throughput(self, cells: int, seconds: float, overhead: float) -> None:
        """Add a measurement.

        Args:
            cells: The number of cells that ran.
            seconds: Their wall time.
            overhead: The additional seconds for starting the workers and writing the report.
        """
        self._measured_cell_count += cells
        self._measured_seconds += seconds
        self._overhead_seconds = max(self._overhead_seconds, overhead)

    def count_affordable_replicates(self, record: StudyRecord, estimated_seconds: float) -> int:
        """Return how many more replicates of `record` fit the deadline and `MAX_CELLS`.

        Args:
            record: The study so far.
            estimated_seconds: The time of one replicate. It is used only while no throughput has
                been recorded, and the result is then at most 1.
        """
        replicate_size = len(
            {(nodes.cell.configuration, nodes.cell.fold) for nodes in record.cells}
        )
        remaining_seconds = self._deadline - time.monotonic() - self._overhead_seconds
        count = min(1, remaining_seconds // estimated_seconds)
        if self._measured_cell_count:
            replicate_seconds = replicate_size * self._measured_seconds / self._measured_cell_count
            count = remaining_seconds // replicate_seconds
        return int(max(0, min(count, (MAX_CELLS - len(record.cells)) // replicate_size)))
