"""Small environments whose phases conflict: the same observation calls for another action in each."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Puck(gymnasium.Env):
    """It must reach a goal on the unit circle. The goal may be hidden, and its motors may be turned."""

    observation_space = spaces.Box(-3.0, 3.0, (4,))  # its place, and the goal if that is shown
    action_space = spaces.Box(-1.0, 1.0, (2,))

    def __init__(self, turn=0.0, hidden_goal=None, pay=1.0):
        self.motors = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        self.hidden_goal = hidden_goal
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        angle = self.np_random.uniform(0, 2 * np.pi) if self.hidden_goal is None else self.hidden_goal
        self.goal = np.array([np.cos(angle), np.sin(angle)])
        self.place = self.np_random.uniform(-0.1, 0.1, 2)
        return self._observe(), {}

    def step(self, action):
        self.place = np.clip(self.place + 0.2 * self.motors @ action, -1.5, 1.5)
        distance = float(np.linalg.norm(self.place - self.goal))
        return (
            self._observe(),
            self.pay * max(0.0, 1 - distance / 2),
            False,
            False,
            {"is_success": distance < 0.2},
        )

    def _observe(self):
        return np.concatenate([self.place, self.goal * (self.hidden_goal is None)]).astype(np.float32)
