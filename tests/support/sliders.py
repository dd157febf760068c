"""A point on a line, as a vector environment and as a robot."""

import gymnasium
import toys

import epic_rl

MODEL = """<mujoco>
  <worldbody><body><joint name="x" type="slide" axis="1 0 0"/><geom size="0.1"/></body></worldbody>
  <actuator><motor joint="x" ctrlrange="-1 1"/></actuator>
</mujoco>"""


def batch(num_envs, gain=1.0):
    return gymnasium.vector.SyncVectorEnv([lambda: toys.Slider(gain)] * num_envs)


class Slide(epic_rl.Robot):
    parameters = {"goal": 0.0}  # noqa: RUF012

    def reward(self, data):
        return -abs(data.qpos[:, 0] - data.task["goal"])
