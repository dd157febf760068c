"""Users' environments whose steps are slow."""

import time

import numpy as np
from gymnasium.envs.classic_control import PendulumEnv


class SlowPendulum(PendulumEnv):
    def step(self, action):
        sum(range(60_000))  # about a millisecond of work
        return super().step(action)


class WaitingPendulum(PendulumEnv):
    def step(self, action):
        time.sleep(0.01)  # as for another program
        return super().step(action)


def still(observation):
    return np.zeros(1, np.float32)
