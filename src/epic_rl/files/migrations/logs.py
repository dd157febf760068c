"""A run's CSV files."""


def updates_from_blocks(blocks: dict[str, list[str]]) -> dict[str, list[str]]:
    """The columns of updates.csv, for a run of the first release, which logged only the KL."""
    return {"env_steps": blocks["env_steps"], "prior_kl": blocks["kl"]}
