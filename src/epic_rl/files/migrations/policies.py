"""policy.safetensors."""

from epic_rl.envs.family import Family
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.policies.posterior import WeightPosterior


def splits_of(posterior: WeightPosterior, trained_on: FamilySettings | None) -> tuple[str, ...]:
    """The splits of tables that a policy was trained on. The first release named them only in the run."""
    if posterior.splits or not (trained_on and trained_on.table):
        return posterior.splits
    return (str(Family(trained_on).split),)
