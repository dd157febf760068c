"""A rig on which more power pays more, and too much is a failure."""

from pathlib import Path

import gymnasium
import numpy as np

# With these, adapting soon reaches full power.
BRISK = {"adapt.critic_hidden": [8], "adapt.minibatch": 32, "adapt.learning_rate": 0.05, "adapt.pull": 0}


def family(requirement):
    """An untrained policy keeps the power near 0."""
    source = {"factory": "heaters:Heater", "search_path": str(Path(__file__).parent)}
    return {
        "family": source | {"horizon": 2, "return_range": [-2, 2], "cost_key": "overheat"},
        "policy": {"kind": "linear", "action_std": 0.1},
        "requirement": requirement,
    }


class Heater(gymnasium.Env):
    SAFE = 0.5
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, safe=SAFE, key="overheat", trips_every=None, breaks_at=None, error=OSError):
        self.safe = safe
        self.key = key
        self.trips_every = trips_every  # so many episodes, whatever the power
        self.breaks_at = breaks_at
        self.error = error
        self.steps = 0
        self.overheated = []  # for each episode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.overheated.append(False)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.steps == self.breaks_at:
            raise self.error
        power = float(action[0])
        trips = bool(self.trips_every) and len(self.overheated) % self.trips_every == 0
        overheats = power > self.safe or trips
        self.overheated[-1] |= overheats
        return np.zeros(1, np.float32), power, False, False, {self.key: float(overheats)}
