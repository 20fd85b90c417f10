"""Progress reports from training, feature extraction and evaluation to the code that runs them."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

# Not a context variable: a report from any thread must reach the callback.
_callbacks: list[Callable[["Progress"], None]] = []


@dataclass(frozen=True)
class Progress:
    """The state of a running task that has completed `step` of its `steps` units of work."""

    step: int
    steps: int
    state: str
    seconds_left: float

    def __str__(self) -> str:
        minutes, seconds = divmod(round(self.seconds_left), 60)
        remaining_time = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        return f"{self.state}, {remaining_time} left"

    def report(self) -> None:
        """Pass this report to the callback of the innermost `progress_scope`, if there is one."""
        if _callbacks:
            _callbacks[-1](self)


@contextlib.contextmanager
def progress_scope(callback: Callable[[Progress], None]) -> Iterator[None]:
    """Call `callback` with each `Progress` that this process reports inside the `with` block."""
    _callbacks.append(callback)
    try:
        yield
    finally:
        _callbacks.pop()
