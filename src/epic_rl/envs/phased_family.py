"""Loading a family that may have phases: the whole life, or one phase of it."""

from dataclasses import replace

from epic_rl.certificates.scores import ReturnRange
from epic_rl.envs.family import Family
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.loading import load_family
from epic_rl.envs.padding import SharedSpaces
from epic_rl.envs.phase_settings import settings_by_phase, visits_of
from epic_rl.envs.tasks.phases import PHASE, PhasedTasks
from epic_rl.envs.user_files import UserFiles
from epic_rl.errors import InputError, unknown


def load_whole(settings: FamilySettings) -> Family:
    """With phases, its `phases` are the families that are played, and it has only what they share."""
    if not settings.phases:
        return load_family(settings)
    families = {name: _loaded(name, own) for name, own in settings_by_phase(settings).items()}
    observations, actions = zip(*(family.any_spaces() for family in families.values()), strict=True)
    shared = SharedSpaces.of(observations, actions)
    phases = {
        name: _as_phase(family, number, shared) for number, (name, family) in enumerate(families.items())
    }
    ranges = [family.return_range for family in phases.values() if family.return_range]
    return replace(
        next(iter(phases.values())),
        settings=settings,
        stream=PhasedTasks({name: family.stream for name, family in phases.items()}, visits_of(settings)),
        table_split=None,
        horizon=max(family.horizon for family in phases.values()),
        return_range=ReturnRange.spanning(ranges) if len(ranges) == len(phases) else None,
        files=UserFiles.joined([family.files for family in phases.values()], _tables(settings)),
        phases=phases,
    )


def phase_of(whole: Family, name: str | None) -> Family:
    """With no name, the family itself."""
    if name is None:
        return whole
    if not whole.phases:
        raise InputError("--phase needs a family with [[family.phases]]. Leave it out.")
    if name not in whole.phases:
        raise unknown("phase", name, whole.phases)
    return whole.phases[name]


def _loaded(name: str, settings: FamilySettings) -> Family:
    try:
        family = load_family(settings)
    except InputError as error:
        raise InputError(f"In the phase {name!r}: {error}") from error
    if PHASE in family.stream.names:
        raise InputError(f"A family with phases cannot have a parameter called {PHASE!r}. Rename it.")
    if family.stream.not_iid:
        raise InputError(
            f"The tasks of the phase {name!r} change as it goes on. Split it into several phases."
        )
    return family


def _as_phase(family: Family, number: int, shared: SharedSpaces) -> Family:
    env_factory = replace(
        family.env_factory,
        routes={**family.env_factory.routes, PHASE: ("labels", PHASE)},
        shared_spaces=shared if shared != (None, None) else None,
    )
    return replace(family, env_factory=env_factory, stream=family.stream.with_fixed({PHASE: number}))


def _tables(settings: FamilySettings) -> list[str]:
    """They count among the environment's files, since each phase may have its own."""
    return [own.table for own in settings_by_phase(settings).values() if own.table]
