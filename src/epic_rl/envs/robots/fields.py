"""The fields of MjData that a robot's rules may read, and what gives each its value at the end of a step.

mj_step leaves what it derives from the state one substep behind, and computes some fields only for a sensor.
"""

from collections.abc import Callable
from typing import Any

import mujoco

from epic_rl.envs.robots.builtin import Runner
from epic_rl.envs.robots.robot import Robot
from epic_rl.errors import InputError, unknown

ALWAYS = ("qpos", "qvel", "ctrl")
_STATE = """
    time qpos qvel act history plastic qacc_warmstart plugin_state ctrl qfrc_applied xfrc_applied eq_active
    mocap_pos mocap_quat userdata
""".split()  # noqa: SIM905
_POSES = """
    xpos xquat xmat xipos xiquat ximat xanchor xaxis geom_xpos geom_xquat geom_xmat site_xpos site_xquat
    site_xmat
""".split()  # noqa: SIM905
_BEFORE_ACTUATION = """
    cam_xpos cam_xmat light_xpos light_xdir subtree_com cdof cinert crb M qLD qLDiagInv flexvert_xpos
    flexedge_length flexedge_velocity ten_J ten_length ten_velocity actuator_length actuator_velocity
    actuator_moment moment_rownnz moment_rowadr moment_colind ncon ne nf nl nefc cvel cdof_dot qfrc_bias
    qfrc_spring qfrc_damper qfrc_gravcomp qfrc_fluid qfrc_adhesion qfrc_passive subtree_linvel subtree_angmom
    energy
""".split()  # noqa: SIM905
_AFTER_ACTUATION = """
    act_dot actuator_force qfrc_actuator qfrc_smooth qacc_smooth qfrc_constraint qacc cacc cfrc_int cfrc_ext
""".split()  # noqa: SIM905
READABLE = frozenset([*_STATE, *_POSES, *_BEFORE_ACTUATION, *_AFTER_ACTUATION, "sensordata"])


def _energy(model: Any, data: Any) -> None:
    mujoco.mj_energyPos(model, data)
    mujoco.mj_energyVel(model, data)


_ON_DEMAND: dict[str, Callable[[Any, Any], None]] = {
    "subtree_linvel": mujoco.mj_subtreeVel,
    "subtree_angmom": mujoco.mj_subtreeVel,
    "cacc": mujoco.mj_rnePostConstraint,
    "cfrc_int": mujoco.mj_rnePostConstraint,
    "cfrc_ext": mujoco.mj_rnePostConstraint,
    "energy": _energy,
}


class Fields:
    """One robot's.

    Attributes:
        names: All that its rules read.
        lag: Whether they stay as mj_step leaves them. The built-in robots read them so, as Gymnasium's do.
        stage: How far mj_forward must go after a step.
        on_demand: Those that need `compute` as well.
    """

    def __init__(self, robot: Robot, model: Any) -> None:
        _require_readable(robot)
        self.names = tuple(dict.fromkeys([*ALWAYS, *robot.fields]))
        self.lag = isinstance(robot, Runner)
        self.on_demand = [name for name in self.names if name in _ON_DEMAND]
        self._functions = list(dict.fromkeys(_ON_DEMAND[name] for name in self.on_demand))
        derived = set() if self.lag else set(self.names).difference(_STATE)
        self._poses_only = derived.issubset(_POSES)
        has_late_sensor = (model.sensor_needstage == mujoco.mjtStage.mjSTAGE_ACC).any()
        if derived.intersection(_AFTER_ACTUATION) or ("sensordata" in derived and has_late_sensor):
            self.stage = int(mujoco.mjtStage.mjSTAGE_ACC)
        elif derived:
            self.stage = int(mujoco.mjtStage.mjSTAGE_VEL)
        else:
            self.stage = int(mujoco.mjtStage.mjSTAGE_NONE)

    def compute(self, model: Any, data: Any) -> None:
        for function in self._functions:
            function(model, data)

    def refresh(self, model: Any, data: Any) -> None:
        """Bring them all up to the state of one MjData."""
        if not self.stage:
            return
        if self._poses_only:
            mujoco.mj_kinematics(model, data)
            return
        mujoco.mj_forward(model, data)
        self.compute(model, data)


def _require_readable(robot: Robot) -> None:
    key = f"{type(robot).__name__}.fields"
    if isinstance(robot.fields, str):
        raise InputError(f"{key} must be a tuple of names. Write ({robot.fields!r},), with the comma.")
    for name in robot.fields:
        if name in READABLE:
            continue
        if not hasattr(mujoco.MjData, name):
            raise InputError(f"{key}: {unknown('field of MjData', name, READABLE)}")
        raise InputError(
            f"{key} cannot have {name!r}, which is MuJoCo's working memory or changes in size from step to "
            "step. Add a sensor for what you need, such as <contact> or <touch>, and list 'sensordata'."
        )
