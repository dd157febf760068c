"""One MuJoCo plant that goes wrong at its third step, in each form that a user might give it."""

from functools import partial

import gymnasium
import mujoco
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import epic_rl

SOUND_STEPS = 2
KINDS = ("none", "blow-up", "bad control", "no room for contacts")
_SHELF = "".join(f'<geom type="box" size=".1 .1 .1" pos="{place / 100} 0 0"/>' for place in range(100))
XML = f"""<mujoco><size memory="100K"/><option gravity="0 0 0"/><worldbody>{_SHELF}
<body pos="0.5 0 9"><joint name="z" type="slide" axis="0 0 1"/><geom type="box" size="2 2 .1"/></body>
</worldbody><actuator><motor joint="z"/></actuator></mujoco>"""


def upset(kind, qpos, qvel, ctrl):
    if kind == "blow-up":
        qvel[:] = 1e12
    elif kind == "bad control":
        ctrl[:] = 1e12
    elif kind == "no room for contacts":
        qpos[:] = -8.81


class Press(epic_rl.Robot):
    parameters = {"kind": 0.0}  # noqa: RUF012

    def begin(self, data):
        self.steps = 0

    def control(self, data):
        controls = np.zeros_like(data.ctrl)
        for row, kind in enumerate(data.task["kind"] if self.steps == SOUND_STEPS else ()):
            upset(KINDS[int(kind)], data.qpos[row], data.qvel[row], controls[row])
        self.steps += 1
        return controls

    def reward(self, data):
        return -np.ones(len(data.qpos))

    def cost(self, data):
        return np.full(len(data.qpos), 0.5)


class PressEnv(gymnasium.Env):
    """It keeps its MjData where no search would find it, and clears MuJoCo's counts after every step."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, kind=0):
        model = mujoco.MjModel.from_xml_string(XML)
        data = mujoco.MjData(model)
        self.kind = KINDS[int(kind)]
        self.physics = lambda: (model, data)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        model, data = self.physics()
        if self.steps == SOUND_STEPS:
            upset(self.kind, data.qpos, data.qvel, data.ctrl)
        self.advance(model, data)
        self.steps += 1
        return np.zeros(1, np.float32), -1.0, False, False, {"cost": 0.5}

    def advance(self, model, data):
        mujoco.mj_step(model, data)
        mujoco.mj_resetData(model, data)


class SilencedPressEnv(PressEnv):
    def __init__(self, kind=0):
        super().__init__(kind)
        self.data = self.physics()[1]

    def advance(self, model, data):
        handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(lambda warning: None)
        mujoco.mj_step(model, data)
        mujoco.set_mju_user_warning(handler)


def _makers(make, num_envs, kind):
    return [partial(make, each) for each in np.broadcast_to(kind, num_envs)]


def in_one_process(num_envs, kind=0):
    return SyncVectorEnv(_makers(PressEnv, num_envs, kind))


def silenced_in_one_process(num_envs, kind=0):
    return SyncVectorEnv(_makers(SilencedPressEnv, num_envs, kind))


def in_subprocesses(num_envs, kind=0):
    return AsyncVectorEnv(_makers(PressEnv, num_envs, kind), context="fork")
