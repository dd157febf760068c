"""The conditions that every certificate puts on an environment, and the doubt when one fails."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pickle import PicklingError

import gymnasium
import numpy as np

from epic_rl.certificates.doubts import Doubt, review
from epic_rl.envs.audit import Audit, Findings, Recording
from epic_rl.envs.derived import stale_attributes
from epic_rl.envs.family import Family
from epic_rl.errors import EpisodeError
from epic_rl.rollouts.rollout import Simulator
from epic_rl.rollouts.simulators import gymnasium_simulator

_SEED_REMEDY = "Call super().reset(seed=seed) in reset, and draw only from self.np_random."
_IGNORES_SEED = Doubt(
    "The environment ignores its seed, so runs do not repeat, and its parameters could not be checked.",
    _SEED_REMEDY,
    assumption="true-noise",
    voids_bounds=False,
)
_CARRIES_STATE = Doubt(
    "An instance's later episodes differ from its first, with the same seed and actions. Each certified "
    "episode is a new instance's first, so they would not stand for the rest.",
    f"Make reset restore all of the environment's state. {_SEED_REMEDY}",
)
_SHARES_STATE = Doubt(
    "Instances of the environment share state, such as a counter or a seeded generator in its class or "
    "module, so episodes are not independent.",
    f"Keep all state on the instance. {_SEED_REMEDY}",
)


@dataclass(frozen=True)
class Conditions:
    doubts: tuple[Doubt, ...] = ()
    assumptions: Collection[str] = ()
    respects_seed: bool = True
    tried: tuple[str, ...] = ()  # the parameters that were replayed at other values
    inert: tuple[str, ...] = ()  # those of them that changed nothing

    @property
    def obstacle(self) -> str | None:
        """Why no certificate holds, and how to mend that."""
        return review(self.doubts, self.assumptions).obstacle

    @property
    def notes(self) -> str:
        """Sentences for a certificate's statement, each after a space."""
        return review(self.doubts, self.assumptions).notes

    @property
    def warnings(self) -> list[str]:
        return [
            f"No {'certificate' if doubt.voids_bounds else 'verdict'} will be given. {doubt.message}"
            for doubt in self.doubts
            if doubt.assumption not in self.assumptions
        ]


def check_conditions(
    family: Family, simulator: Simulator, recordings: Sequence[Recording], assumptions: Collection[str] = ()
) -> Conditions:
    """`recordings` are real episodes, whose actions reach the states that the certificate is about."""
    found = _audited(family, simulator, recordings) if recordings else Conditions()
    doubts = [*found.doubts, *family.code_doubts()]
    if recordings and family.env_factory.attributes:
        doubts += _partly_applied(family, recordings[0], found.inert)
    return replace(found, doubts=tuple(doubts), assumptions=assumptions)


def _partly_applied(family: Family, recording: Recording, inert: Collection[str]) -> list[Doubt]:
    names = family.env_factory.attributes

    def stale_in(env: gymnasium.Env) -> dict[str, list[str]]:
        return {
            name: stale_attributes(env.unwrapped, name, names) for name in sorted(names.difference(inert))
        }

    return [
        Doubt(
            f"The parameter {name!r} applies only in part: it is set after the constructor has worked out "
            f"{', '.join(stale)} from it.",
            "Make it an argument under family.parameters, or work those out again in reset.",
            assumption=f"applies:{name}",
            voids_bounds=False,
        )
        for name, stale in family.env_factory.inspect(family.name, recording.parameters, stale_in).items()
        if stale
    ]


def _audited(family: Family, simulator: Simulator, recordings: Sequence[Recording]) -> Conditions:
    alternatives = {name: values for name in family.stream.names if (values := family.alternatives(name))}
    if family.is_stock:
        return Conditions(tried=tuple(alternatives))
    audit = Audit(family.env_factory, family.settings.cost_key, recordings, family.horizon)
    found = simulator.call(audit.findings)
    if isinstance(found, str):
        doubt = Doubt(f"When an episode was replayed to check it, {found}.", "Mend that and try again.")
        return Conditions((doubt,), respects_seed=False)
    doubts = _dependence(found)
    if not found.repeatable:  # where episodes differ anyway, a difference says nothing about a parameter
        doubts = doubts or (_SHARES_STATE if _shares_state(family, audit) else _IGNORES_SEED,)
        return Conditions(doubts, respects_seed=False)
    # A value that hangs or kills the worker has changed something, and its own episodes count as broken.
    inert = tuple(
        name
        for name, values in alternatives.items()
        if simulator.call(partial(audit.is_inert, name, values)) is True
    )
    inertness = [_inertness(family, name, recordings[0]) for name in inert]
    for name in sorted(alternatives.keys() & set(family.changing).difference(inert)):
        if simulator.call(partial(audit.ignores_change, name, alternatives[name])) is True:
            cause = f"The parameter {name!r} is said to change within an episode, and that has no effect."
            remedy = "Read it at every step, or list the others in family.changes.parameters."
            inertness.append(Doubt(cause, remedy))
    return Conditions((*doubts, *inertness), respects_seed=not doubts, tried=tuple(alternatives), inert=inert)


def _dependence(found: Findings) -> tuple[Doubt, ...]:
    if found.fixed_generator:
        cause = (
            f"Every episode meets the same noise: the generator {found.fixed_generator} starts alike in each "
            "new instance of the environment, whatever the reset's seed."
        )
        return (Doubt(cause, _SEED_REMEDY),)
    return (_CARRIES_STATE,) if found.carries_state else ()


def _inertness(family: Family, name: str, recording: Recording) -> Doubt:
    remedy = (
        "The environment may read it only when it is built, or overwrite it in reset. Apply or remove it."
    )
    if (route := family.env_factory.routes.get(name)) and route[0] == "physics":
        from epic_rl.envs.robots.env import why_idle

        remedy = family.env_factory.inspect(family.name, recording.parameters, partial(why_idle, route[1]))
    return Doubt(
        f"The parameter {name!r} changed nothing when episodes were replayed with other values of it.",
        remedy,
        assumption=f"applies:{name}",
    )


def _shares_state(family: Family, audit: Audit) -> bool:
    """Episodes that do not repeat are sound if chance sets them apart, and then two processes differ too."""
    played = []
    for _ in range(2):
        try:
            with closing(gymnasium_simulator(family, workers=1)) as simulator:
                played.append(simulator.call(audit.new_instances))
        except (EpisodeError, PicklingError, TypeError):  # it exists only in this process
            return False
    first, second = played
    return not isinstance(first, str) and first == second and len(set(first)) > 1


def time_limit_doubts(cut_at: np.ndarray) -> tuple[Doubt, ...]:
    """A shorter episode has less time to fail in. `cut_at` is as for `episode_limit`."""
    if not cut_at.any():
        return ()
    doubt = Doubt(
        f"The environment's own time limit cut episodes before the horizon, the shortest after "
        f"{cut_at[cut_at > 0].min()} steps.",
        "Lower family.horizon to match, or remove that limit: give gymnasium.make max_episode_steps=-1.",
        assumption="time-limit",
        voids_bounds=False,
    )
    return (doubt,)


def episode_limit(horizon: int | None, cut_at: np.ndarray) -> str:
    """`cut_at` has the length of each episode that the environment itself truncated, and else zero."""
    cut = cut_at[cut_at > 0]
    if not len(cut):
        return f"at most {horizon} steps"
    if len(cut) == len(cut_at):
        return f"at most {cut.max()} steps, where the environment's own time limit cut each one"
    return f"at most {horizon} steps, though the environment's own time limit cut some after {cut.min()}"
