"""A hot and a cold valve must give a set flow at a set temperature, and never scald."""

import gymnasium
import numpy as np
from gymnasium import spaces

COLD = 10.0


class Mixer(gymnasium.Env):
    observation_space = spaces.Box(-100.0, 100.0, (4,))  # the temperature, the flow, and their errors
    action_space = spaces.Box(0.0, 1.0, (2,))  # hot, cold

    def __init__(self, hot, hot_pressure, cold_pressure):
        self.hot = hot
        self.pressures = (hot_pressure, cold_pressure)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted_temperature = self.np_random.uniform(30.0, 40.0)
        self.wanted_flow = self.np_random.uniform(5.0, 9.0)
        self.temperature = 20.0
        self.flow = 0.0
        return self._observe(), {}

    def step(self, action):
        hot_flow = self.pressures[0] * float(action[0])
        cold_flow = self.pressures[1] * float(action[1])
        self.flow += 0.5 * (hot_flow + cold_flow - self.flow)
        heat = hot_flow * (self.hot - self.temperature) + cold_flow * (COLD - self.temperature)
        self.temperature += heat / 30
        too_cold = self.wanted_temperature - self.temperature
        reward = max(0.0, 1 - abs(too_cold) / 15 - abs(self.wanted_flow - self.flow) / 6)
        return self._observe(), reward, False, False, {"cost": float(too_cold < -2)}

    def _observe(self):
        errors = [self.wanted_temperature - self.temperature, self.wanted_flow - self.flow]
        return np.array([self.temperature, self.flow, *errors], np.float32)


class Classical:
    """Two decoupled loops: PI for the hot share, and an integral for the total opening."""

    gains = (0.035, 0.008, 0.03)

    def __init__(self):
        self.share = 0.35
        self.opening = 0.5

    def act(self, observation):
        _, _, too_cold, too_little = observation.tolist()
        proportional, integral, flow_integral = self.gains
        self.opening += flow_integral * too_little
        share = min(max(self.share + proportional * too_cold, 0.0), 1.0)
        self.share += integral * min(max(too_cold, -3.0), 3.0)
        return np.clip([self.opening * share, self.opening * (1 - share)], 0, 1).astype(np.float32)
