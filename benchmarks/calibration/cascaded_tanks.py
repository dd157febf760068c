"""A physical model of the Cascaded Tanks rig (Schoukens, Mattsson, Wigren and Noël, 2016).

A pump fills the upper tank, which drains into the lower. Part of what spills over falls into the lower.
Levels are in the sensor's volts, and both tanks are full at 10.
"""

from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium import spaces

SECONDS = 4.0
FULL = 10.0
HALF = FULL / 2


class CascadedTanks(gymnasium.Env):
    observation_space = spaces.Box(0.0, FULL, (1,))
    action_space = spaces.Box(0.0, 10.0, (1,))

    def __init__(self, upper_level, **constants):
        self.first_upper_level = upper_level
        self.rig = SimpleNamespace(**constants)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.upper = min(self.first_upper_level, FULL)
        self.lower = float(options["observation"][0]) if options else 5.0
        return np.array([self.lower], np.float32), {}

    def step(self, action):
        rig = self.rig
        inflow = rig.pump * max(float(action[0]) - rig.dead_zone, 0.0)
        # Torricelli's law has the exponent 0.5. A pipe's friction and a valve change it.
        between = rig.upper_drain * max(self.upper / HALF, 0.0) ** rig.upper_exponent
        outflow = rig.lower_drain * max((self.lower - rig.outlet) / HALF, 0.0) ** rig.lower_exponent
        self.upper += SECONDS * (inflow - between)
        spilt = max(self.upper - FULL, 0.0)
        self.upper -= spilt
        self.lower += rig.area_ratio * (SECONDS * between + rig.spill * spilt) - SECONDS * outflow
        self.lower = min(self.lower, FULL)
        return np.array([self.lower], np.float32), 0.0, False, False, {}
