"""How the friction of a geom reaches its contacts."""

from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np

from epic_rl.envs.robots.changes import Change

# A pair has two coefficients for sliding, one for spinning and two for rolling. A geom has one of each.
_PAIR_DIRECTIONS = ([0, 2, 3], [1, 2, 4])
_MIXES: dict[int, Callable[[Any, Any], Any]] = {
    int(mujoco.mjtFricMix.mjFRICMIX_MAX): np.maximum,
    int(mujoco.mjtFricMix.mjFRICMIX_MIN): np.minimum,
    int(mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC): lambda first, second: np.sqrt(first * second),
}


def edit_pairs(spec: Any, changes: Sequence[Change]) -> None:
    """A <pair> has a friction of its own, which takes the changes of its geoms.

    Where both geoms change, the two results are mixed as MuJoCo mixes the frictions of two geoms.
    """
    for pair in spec.pairs:
        both = (pair.geomname1, pair.geomname2)
        names = [name for name in both if any(change.matches(name) for change in changes)]
        if not names:
            continue
        highest = max(spec.geom(name).priority for name in names)
        results = [_changed(pair, name, changes) for name in names if spec.geom(name).priority == highest]
        pair.friction = _MIXES[int(spec.option.fricmix)](*results) if len(results) == 2 else results[0]


def _changed(pair: Any, geom_name: str, changes: Sequence[Change]) -> np.ndarray:
    friction = np.array(pair.friction)
    whose = f"the pair of {pair.geomname1!r} and {pair.geomname2!r}"
    for change in changes:
        if change.matches(geom_name):
            old = friction.copy()
            for entries in _PAIR_DIRECTIONS:
                friction[entries] = change.applied(old[entries], whose)
    return friction


def what_hides(model: Any, change: Change) -> str | None:
    """Sentences that say why contacts may not take this friction, and what to do. `model` has the change."""
    if model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_OVERRIDE):
        return "The model's override flag gives every contact the friction of o_friction. Disable the flag."
    changed = [geom for geom in range(model.ngeom) if change.matches(model.geom(geom).name)]
    contacts = [(geom, other) for geom in changed for other in _partners(model, geom)]
    if not contacts:
        return "No other geom can touch it. See its contype and conaffinity."
    # The ground comes first, since it is what a friction is usually meant for.
    contacts.sort(key=lambda contact: model.body_weldid[model.geom_bodyid[contact[1]]] != 0)
    causes = (_cause(model, geom, other, other in changed) for geom, other in contacts)
    return next(filter(None, causes), None)


def _partners(model: Any, geom: int) -> list[int]:
    affine = (model.geom_contype & model.geom_conaffinity[geom]) | (
        model.geom_conaffinity & model.geom_contype[geom]
    )
    welds = model.body_weldid[model.geom_bodyid]
    partners: list[int] = np.flatnonzero((affine != 0) & (welds != welds[geom])).tolist()
    return partners


def _cause(model: Any, geom: int, other: int, both_change: bool) -> str | None:
    name = repr(model.geom(geom).name or f"geom {geom}")
    other_name = repr(model.geom(other).name or f"geom {other}")
    lead = model.geom_priority[geom] - model.geom_priority[other]
    if lead < 0:
        if both_change:
            return None
        return (
            f"{other_name} has a higher priority than {name}, so their contacts take its friction alone. "
            f"Change the friction of {other_name}, or give {name} the higher priority."
        )
    dimensions = model.geom_condim[geom] if lead > 0 else model.geom_condim[[geom, other]].max()
    if dimensions == 1:
        return f"The contacts of {name} with {other_name} have condim 1, which has no friction. Set it to 3."
    own_friction, other_friction = model.geom_friction[[geom, other], 0]
    mixed = _MIXES[int(model.opt.fricmix)](own_friction, other_friction)
    if lead == 0 and not both_change and mixed == other_friction:
        return (
            f"{name} and {other_name} have the same priority, so MuJoCo mixes their frictions, and the "
            f"{other_friction:g} of {other_name} prevails. Change both, or give {name} a higher priority."
        )
    return None
