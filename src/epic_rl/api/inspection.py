"""Looking at families without training on them."""

from collections.abc import Mapping
from contextlib import closing
from copy import deepcopy
from pathlib import Path
from typing import Any

from epic_rl.api.arguments import checked
from epic_rl.lifetime.check import check_family
from epic_rl.lifetime.life import blueprint_for
from epic_rl.runs.config import resolve
from epic_rl.simulators.choice import simulator_for
from epic_rl.tasks.builtin import FAMILIES, gymnasium_id
from epic_rl.tasks.family import Family


def families() -> dict[str, Any]:
    """The built-in families, as `epic families --json` prints them."""
    return {
        "families": [
            {
                "name": name,
                "horizon": family.horizon,
                "parameters": deepcopy(family.parameters),
                "return_range": family.environment.return_range(family.horizon),
                "gymnasium_id": gymnasium_id(name),
            }
            for name, family in FAMILIES.items()
        ]
    }


@checked
def check(family: str | Path, *, settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Build and step a few of a family's tasks, and return what `epic check --json` prints."""
    config = resolve(family, settings or {})[0]
    chosen = Family(config.family)
    blueprint = blueprint_for(chosen, config)
    with closing(simulator_for(chosen, config.train.workers)) as simulator:
        return check_family(chosen, blueprint, simulator)
