"""Where each type of actuator keeps its gains, and how far its control should reach."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from epic_rl.envs.robots.changes import Change
from epic_rl.envs.robots.mjcf import previewed, previewed_with_ids

_Type = mujoco.mjtActuator
_Gain = mujoco.mjtGain
_Bias = mujoco.mjtBias
_Dynamics = mujoco.mjtDyn
_SETPOINTS = int(mujoco.mjtCtrlInput.mjINPUT_POS) | int(mujoco.mjtCtrlInput.mjINPUT_VEL)


class _Term(NamedTuple):
    """One of an actuator's coefficients, with the sign that makes it positive."""

    array: str
    position: int
    sign: int = 1

    def of(self, actuator: Any) -> float:
        return float(self.sign * getattr(actuator, self.array)[self.position])

    def write(self, actuator: Any, value: float) -> None:
        getattr(actuator, self.array)[self.position] = self.sign * value


# The force is gain × control + offset − stiffness × length − damping × velocity.
_GAIN = _Term("gainprm", 0)
_OFFSET = _Term("biasprm", 0)
_STIFFNESS = _Term("biasprm", 1, sign=-1)
_DAMPING = _Term("biasprm", 2, sign=-1)
_ACTIVE_STIFFNESS = _Term("gainprm", 1, sign=-1)
_ACTIVE_DAMPING = _Term("gainprm", 2, sign=-1)
_MUSCLE_FORCE = _Term("gainprm", 2)
_MUSCLE_SCALE = _Term("gainprm", 3)


def _terms(actuator: Any) -> dict[str, list[_Term]]:
    """For each of gain, kp and kv that it has: the term that holds it, then those that keep in proportion."""
    if actuator.plugin.active or actuator.gaintype == _Gain.mjGAIN_USER:
        return {}
    if actuator.gaintype == _Gain.mjGAIN_DCMOTOR:
        has_controller = actuator.ctrlspec & _SETPOINTS
        return {"kp": [_Term("gainprm", 4)], "kv": [_Term("gainprm", 6)]} if has_controller else {}
    if actuator.gaintype == _Gain.mjGAIN_PID:
        return {"gain": [_STIFFNESS], "kp": [_STIFFNESS], "kv": [_DAMPING]}
    if actuator.gaintype == _Gain.mjGAIN_MUSCLE:
        return {"gain": _with_passive(actuator, _MUSCLE_FORCE)}
    gains = [_GAIN]
    if actuator.gaintype == _Gain.mjGAIN_AFFINE:
        gains = [term for term in (_GAIN, _ACTIVE_STIFFNESS, _ACTIVE_DAMPING) if term.of(actuator)]
        if gains in ([], [_ACTIVE_DAMPING]):
            return {"gain": [_ACTIVE_DAMPING], "kv": [_ACTIVE_DAMPING]}
    has_feedback = actuator.biastype in (_Bias.mjBIAS_AFFINE, _Bias.mjBIAS_SO3)
    if not has_feedback or actuator.type == _Type.mjACTUATOR_CYLINDER:
        return {"gain": gains}
    # A servo's set point stays where it is only if its gain, its feedback and its offset keep in proportion.
    is_idle = not gains[0].of(actuator) and actuator.type != _Type.mjACTUATOR_VELOCITY
    if _STIFFNESS.of(actuator) or is_idle:
        return {"gain": [*gains, _STIFFNESS, _OFFSET], "kp": [_STIFFNESS, *gains, _OFFSET], "kv": [_DAMPING]}
    if _DAMPING.of(actuator) or actuator.type == _Type.mjACTUATOR_VELOCITY:
        return {"gain": [*gains, _DAMPING, _OFFSET], "kv": [_DAMPING, *gains, _OFFSET]}
    return {"gain": gains, "kv": [_DAMPING]}


def _with_passive(muscle: Any, term: _Term) -> list[_Term]:
    """A muscle's passive force has its own copy of each coefficient."""
    return [term, term._replace(array="biasprm")] if muscle.biastype == _Bias.mjBIAS_MUSCLE else [term]


def has_field(change: Change, actuator: Any) -> bool:
    if change.field == "gear" or change.field in _terms(actuator):
        return True
    if change.field == "gain":  # it does have a strength, so a pattern must not pass over it
        raise change.error(
            f"cannot be applied: no one number is the gain of {actuator.name!r}. Change its gear, vary it in "
            "Robot.edit, or leave it out of the pattern."
        )
    return False


def edit(spec: Any, actuator: Any, change: Change) -> None:
    whose = f"actuator {actuator.name!r}"
    if change.field == "gear":
        actuator.gear = change.applied(actuator.gear, whose, _gear_entries(actuator, change))
        return
    terms = _terms(actuator)[change.field]
    if terms[0] == _MUSCLE_FORCE and _MUSCLE_FORCE.of(actuator) < 0:
        _edit_automatic_force(spec, actuator, change)
    elif terms[0] == _GAIN:  # a list reaches the further entries of gainprm
        gains = change.applied(actuator.gainprm, whose)
        _write_in_proportion(actuator, terms, gains[0])
        actuator.gainprm[: change.value.size] = gains[: change.value.size]
    else:
        _write_in_proportion(actuator, terms, change.applied_to_number(terms[0].of(actuator), whose))


def _gear_entries(actuator: Any, change: Change) -> list[int]:
    """A thruster's gear is a direction, and its first entry may be zero."""
    used = np.flatnonzero(actuator.gear).tolist()
    if len(used) > 1 and change.operation != "scale" and not change.value.ndim:
        raise change.error(
            f"needs a list, since the gear of {actuator.name!r} has {len(used)} entries. Or use scale."
        )
    return used or [0]


def _write_in_proportion(actuator: Any, terms: list[_Term], new: float) -> None:
    old = terms[0].of(actuator)
    for term in terms:
        if old:
            term.write(actuator, term.of(actuator) / old * new)
        elif term != _OFFSET and not term.of(actuator):
            term.write(actuator, new)


def _edit_automatic_force(spec: Any, muscle: Any, change: Change) -> None:
    """A muscle with no stated force has its scale, over the acceleration that a unit force gives."""
    model, ids = previewed_with_ids(spec, "actuators")
    output = model.actuator_outadr[ids[spec.actuators.index(muscle)]]
    scale = _MUSCLE_SCALE.of(muscle)
    old = scale / model.actuator_acc0[output]
    new = change.applied_to_number(old, f"actuator {muscle.name!r}")
    if change.operation == "set":
        for term in _with_passive(muscle, _MUSCLE_FORCE):
            term.write(muscle, new)
    else:
        _write_in_proportion(muscle, _with_passive(muscle, _MUSCLE_SCALE), scale * (new / old))


def write_out_damping_ratios(spec: Any, change: Change) -> None:
    """The spec holds a dampratio in the place of kv, with the other sign."""
    servos = {
        index: actuator
        for index, actuator in enumerate(spec.actuators)
        if change.matches(actuator.name)
        and _terms(actuator).get("kv") == [_DAMPING]
        and _DAMPING.of(actuator) < 0
    }
    if not servos:
        return
    meant, ids = previewed_with_ids(spec, "actuators")
    for servo in servos.values():
        _DAMPING.write(servo, 1)
    unit = previewed(spec)  # a scaled frame has units of its own
    for index, servo in servos.items():
        _DAMPING.write(servo, meant.actuator_biasprm[ids[index], 2] / unit.actuator_biasprm[ids[index], 2])


def implied_range(model: Any, actuator: int) -> np.ndarray | None:
    """For an actuator with no ctrlrange: the two controls that reach its other limits, if it has any."""
    if model.actuator_dyntype[actuator] == _Dynamics.mjDYN_MUSCLE:
        return np.array([0.0, 1.0])
    follows_control = (_Dynamics.mjDYN_NONE, _Dynamics.mjDYN_FILTER, _Dynamics.mjDYN_FILTEREXACT)
    gain = model.actuator_gainprm[actuator, 0]
    is_linear = model.actuator_gaintype[actuator] == _Gain.mjGAIN_FIXED and gain != 0
    if not (is_linear and int(model.actuator_dyntype[actuator]) in map(int, follows_control)):
        return None
    is_affine = model.actuator_biastype[actuator] == _Bias.mjBIAS_AFFINE
    offset, by_length, by_velocity = model.actuator_biasprm[actuator, :3] if is_affine else np.zeros(3)
    if by_length:
        lengths = _length_range(model, actuator)
        return None if lengths is None else -(offset + by_length * lengths) / gain
    forces = None if by_velocity else _force_range(model, actuator)
    return None if forces is None else (forces - offset) / gain


def _target(model: Any, actuator: int) -> str | None:
    """The prefix of the model's arrays for what it drives, if that is a tendon or a joint of one axis."""
    transmission = model.actuator_trntype[actuator]
    if transmission == mujoco.mjtTrn.mjTRN_TENDON:
        return "tendon"
    if int(transmission) not in map(int, (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT)):
        return None
    joint_type = int(model.jnt_type[model.actuator_trnid[actuator, 0]])
    return (
        "jnt" if joint_type in map(int, (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)) else None
    )


def _target_range(model: Any, actuator: int, quantity: str) -> np.ndarray | None:
    prefix = _target(model, actuator)
    target = model.actuator_trnid[actuator, 0]
    if prefix is None or not getattr(model, f"{prefix}_{quantity}limited")[target]:
        return None
    return np.array(getattr(model, f"{prefix}_{quantity}range")[target])


def _gear(model: Any, actuator: int) -> float:
    return float(model.actuator_gear[model.actuator_outadr[actuator], 0])


def _length_range(model: Any, actuator: int) -> np.ndarray | None:
    positions = _target_range(model, actuator, quantity="")
    return None if positions is None else positions * _gear(model, actuator)


def _force_range(model: Any, actuator: int) -> np.ndarray | None:
    if model.actuator_forcelimited[actuator]:
        return np.array(model.actuator_forcerange[actuator])
    forces = _target_range(model, actuator, quantity="actfrc")
    gear = _gear(model, actuator)
    return None if forces is None or not gear else forces / gear
