"""A life's figures for TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from epic_rl.errors import require_extra
from epic_rl.training.trainer import BlockResult, Totals


@contextmanager
def tensorboard_writer(
    folder: Path, is_wanted: bool, env_steps: int
) -> Iterator[Callable[[BlockResult, Totals], None]]:
    """`env_steps` are those that the run has already taken."""
    if not is_wanted:
        yield lambda block, totals: None
        return
    require_extra("tensorboardX", "tensorboard")
    from tensorboardX import SummaryWriter

    def log(block: BlockResult, totals: Totals) -> None:
        figures = {
            "return": block.first.mean(),
            "return_after": None if block.after is None else block.after.mean(),
            "kl": block.metrics.get("prior_kl"),
            "lifetime_lower": totals.lifetime_lower,
            "tasks": totals.tasks,
        } | {f"train/{name}": value for name, value in block.metrics.items()}
        for name, value in figures.items():
            if value is not None:
                writer.add_scalar(name, value, totals.env_steps)

    # The purge hides the blocks after the checkpoint, which a resumed run logs again.
    with closing(
        SummaryWriter(str(folder / "tensorboard"), purge_step=env_steps + 1, flush_secs=5)
    ) as writer:
        yield log
