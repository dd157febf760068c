"""A user's robot tasks, sound and faulty, for ARM below."""

from pathlib import Path
from typing import ClassVar

import numpy as np

import epic_rl

ARM = """<mujoco>
  <compiler angle="radian"/>
  <option gravity="0 0 -9.81"/>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 1" friction="0.1"/>
    <body name="base" pos="0 0 0.1">
      <freejoint name="root"/>
      <inertial pos="0.01 0 0" mass="2" diaginertia="0.02 0.03 0.04"/>
      <geom name="left_foot" type="box" size="0.2 0.2 0.1" friction="0.3 0.005 0.0001"/>
      <body name="upper" pos="0 0 0.2">
        <joint name="shoulder" axis="0 1 0" damping="0.2" armature="0.01" stiffness="1" frictionloss="0.1"/>
        <geom name="upper" type="capsule" fromto="0 0 0 0 0 0.4" size="0.03" density="1000"/>
        <body name="lower" pos="0 0 0.4">
          <joint name="elbow" axis="1 0 0" damping="0.2" range="-0.3 0.3"/>
          <geom name="hand" type="sphere" pos="0 0.1 0.1" size="0.05"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="motor" joint="shoulder" gear="8" ctrlrange="-1 1"/>
    <position name="servo" joint="elbow" kp="5" kv="0.5"/>
  </actuator>
</mujoco>"""


class Reach(epic_rl.Robot):
    substeps = 5
    fields = ("xpos", "cfrc_ext")
    parameters: ClassVar = {"goal": 0.0}

    def start(self, model, rng):
        return model.qpos0, rng.normal(0, 0.1, model.nv)

    def observe(self, data):
        return np.hstack([data.qpos, data.qvel, data.cfrc_ext[:, 1], data.task["goal"][:, None]])

    def reward(self, data):
        return np.exp(-np.abs(data.xpos[:, 3, 0] - data.task["goal"]))

    def cost(self, data):
        return np.abs(data.action).sum(axis=1)

    def terminated(self, data):
        return np.abs(data.qpos[:, 7]) > 1

    def info(self, data):
        return {"is_success": data.qpos[:, 7] > 0}


class Column(Reach):
    def reward(self, data):
        return data.qpos[:, :1]


class Scalar(Reach):
    def terminated(self, data):
        return bool((data.qpos[:, 2] < 0).any())


class Flat(Reach):
    def observe(self, data):
        return data.qpos.ravel()


class Mixed(Reach):
    def reward(self, data):
        return data.qpos[:, 0] - np.linalg.norm(data.qvel)


class Misspelt(Reach):
    fields = ("xposs",)


class Lost(Reach):
    keyframe = "home"


class Unpaid(epic_rl.Robot):
    pass


class Idle(epic_rl.Robot):
    def reward(self, data):
        return np.zeros(len(data.qpos))


def arm(task=Reach, xml=ARM, **family):
    """Writes the model, and gives the settings of its family."""
    Path("arm.xml").write_text(xml)
    return {"family": {"model": "arm.xml", "task": task, "horizon": 40, "return_range": [0, 40]} | family}
