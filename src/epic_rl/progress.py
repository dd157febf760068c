"""How long work reports where it stands."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Progress:
    """What an `on_progress` callback receives.

    Attributes:
        stage: What is being done, such as "Training".
        done: The tasks, episodes or steps that this stage has finished.
        total: Those that it will have finished at its end.
        recent_return: In training, the latest block's mean return.
        lifetime_lower: In training, the lifetime certificate so far.
        metrics: In training, the learner's latest diagnostics, named as in updates.csv.
    """

    stage: str
    done: int
    total: int
    recent_return: float | None = None
    lifetime_lower: float | None = None
    metrics: Mapping[str, float] = field(default_factory=dict, hash=False)


class StopTraining(Exception):
    """Raise it from `on_progress` to stop at the block's end. The run is certified, and can be resumed."""


OnProgress = Callable[[Progress], None] | None


def counter(on_progress: OnProgress, stage: str, total: int) -> Callable[[int], None]:
    return lambda done: on_progress(Progress(stage, done, total)) if on_progress else None
