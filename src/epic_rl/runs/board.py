"""A life's figures for TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from epic_rl.errors import require_extra
from epic_rl.lifetime.life import BlockRecord, Life


@contextmanager
def board_for(life: Life, folder: Path) -> Iterator[Callable[[BlockRecord], None]]:
    if not life.config.train.tensorboard:
        yield lambda record: None
        return
    require_extra("tensorboardX", "tensorboard")
    from tensorboardX import SummaryWriter

    def log(record: BlockRecord) -> None:
        lesson = record.lesson
        figures = {
            "return": lesson.first.mean(),
            "return_after": None if lesson.after is None else lesson.after.mean(),
            "kl": record.kl,
            "lifetime_lower": record.lifetime_lower,
            "tasks": life.tasks,
        }
        for name, value in figures.items():
            if value is not None:
                writer.add_scalar(name, value, life.env_steps)

    # The purge hides the blocks after the checkpoint, which a resumed run logs again.
    with closing(
        SummaryWriter(str(folder / "tensorboard"), purge_step=life.env_steps + 1, flush_secs=5)
    ) as writer:
        yield log
