"""policy.safetensors."""

from contextlib import suppress
from pathlib import Path

from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.loading import load_family
from epic_rl.envs.tasks.holdout import Split, TrainedOn
from epic_rl.envs.tasks.table import read_table
from epic_rl.errors import InputError
from epic_rl.policies.posterior import WeightPosterior


def splits_of(posterior: WeightPosterior, trained_on: FamilySettings | None) -> tuple[str, ...]:
    """What a policy remembers of its tables, completed from its run.

    The first release named the split only in the run. The second named it, but not its machines.
    """
    if not (trained_on and trained_on.table):
        return posterior.splits
    if not posterior.splits:
        return (str(load_family(trained_on).split),)
    own = TrainedOn.decode(posterior.splits[-1])
    if not own.rows:
        # Without importing the environment the split cannot be made again, so every row counts.
        with suppress(InputError):
            table = read_table(Path(trained_on.table), {}, open_ended=True, ignored=trained_on.ignore_columns)
            own = Split.of(table, share=0).trained_on._replace(split=own.split)
    return (*posterior.splits[:-1], own.encode())
