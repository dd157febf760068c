"""How long work reports where it stands."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`done` of `total` tasks or episodes in a stage. Training also gives its latest figures."""

    stage: str
    done: int
    total: int
    recent_return: float | None = None
    lifetime_lower: float | None = None


OnProgress = Callable[[Progress], None] | None


def counter(on_progress: OnProgress, stage: str, total: int) -> Callable[[int], None]:
    return lambda done: on_progress(Progress(stage, done, total)) if on_progress else None
