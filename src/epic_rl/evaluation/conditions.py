"""The conditions that every certificate puts on an environment, and what to say when one fails."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pickle import PicklingError

import numpy as np

from epic_rl.envs.audit import Audit, Findings, Recording
from epic_rl.envs.family import Family
from epic_rl.errors import EpisodeError
from epic_rl.rollouts.rollout import Simulator
from epic_rl.rollouts.simulators import gymnasium_simulator

_SEED_REMEDY = "Call super().reset(seed=seed) in reset, and draw only from self.np_random."


@dataclass(frozen=True)
class Conditions:
    obstacle: str | None = None  # why no certificate holds, and how to mend that
    repeatable: bool = True
    tried: tuple[str, ...] = ()
    inert: tuple[str, ...] = ()

    @property
    def notes(self) -> str:
        """Sentences for a certificate's statement, each after a space."""
        if not self.repeatable:
            return " The environment ignores its seed, so whether its parameters apply was not checked."
        return "".join(
            f" The parameter {name!r} changed nothing when episodes were replayed with other values, "
            "so do not read this as covering them."
            for name in self.inert
        )

    @property
    def warnings(self) -> list[str]:
        warnings = [
            f"The parameter {name!r} changes nothing: episodes at two of its values were identical. "
            "The environment may read it only when it is built, or overwrite it in reset."
            for name in self.inert
        ]
        if self.obstacle:
            warnings.append(f"No certificate will be given. {self.obstacle}")
        elif not self.repeatable:
            warnings.append(
                "The environment ignores its seed: the same seed and actions gave different episodes, "
                f"so runs will not repeat. {_SEED_REMEDY}"
            )
        return warnings


def check_conditions(family: Family, simulator: Simulator, recordings: Sequence[Recording]) -> Conditions:
    """`recordings` are real episodes, whose actions reach the states that the certificate is about."""
    values = {name: family.alternatives(name) for name in family.stream.names}
    alternatives = {name: found for name, found in values.items() if found}
    if not recordings or family.is_stock:
        return Conditions(tried=tuple(alternatives) if recordings else ())
    audit = Audit(family.env_factory, family.settings.cost_key, recordings)
    found = simulator.call(audit.findings)
    if isinstance(found, str):
        return Conditions(f"When an episode was replayed to check it, {found}. Mend that and try again.")
    if not found.repeatable:  # where episodes differ anyway, a difference says nothing about a parameter
        return Conditions(_obstacle(found) or _shared_state(family, audit), repeatable=False)
    # A value that hangs or kills the worker has changed something, and its own episodes count as broken.
    inert = (
        name for name, v in alternatives.items() if simulator.call(partial(audit.is_inert, name, v)) is True
    )
    return Conditions(_obstacle(found), True, tuple(alternatives), tuple(inert))


def _obstacle(found: Findings) -> str | None:
    if found.fixed_generator:
        return (
            f"Every episode meets the same noise: the generator {found.fixed_generator} starts alike in each "
            f"new instance of the environment, whatever the reset's seed. {_SEED_REMEDY}"
        )
    if found.carries_state:
        return (
            "An instance's later episodes differ from its first, with the same seed and actions. Each "
            "certified episode is a new instance's first, so they would not stand for the rest. "
            f"Make reset restore all of the environment's state. {_SEED_REMEDY}"
        )
    return None


def _shared_state(family: Family, audit: Audit) -> str | None:
    """Episodes that do not repeat are sound if chance sets them apart, and then two processes differ too."""
    played = []
    for _ in range(2):
        try:
            with closing(gymnasium_simulator(family, workers=1)) as simulator:
                played.append(simulator.call(audit.new_instances))
        except (EpisodeError, PicklingError, TypeError):  # it exists only in this process
            return None
    if isinstance(played[0], str) or played[0] != played[1] or len(set(played[0])) == 1:
        return None
    return (
        "Instances of the environment share state, such as a counter or a seeded generator in its class or "
        f"module, so episodes are not independent. Keep all state on the instance. {_SEED_REMEDY}"
    )


def episode_limit(horizon: int | None, cut_at: np.ndarray) -> str:
    """`cut_at` has the length of each episode that the environment itself truncated, and else zero."""
    cut = cut_at[cut_at > 0]
    if not len(cut):
        return f"at most {horizon} steps"
    if len(cut) == len(cut_at):
        return f"at most {cut.max()} steps, where the environment's own time limit cut each one"
    return f"at most {horizon} steps, though the environment's own time limit cut some after {cut.min()}"
