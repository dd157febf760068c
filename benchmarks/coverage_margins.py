"""Coverage of `margins`, on a loop whose delay margin is known in closed form.

With x' = x + u and u = -k x delayed by d steps, the loop is stable if k < 2 sin(π / (4d + 2)).
"""

import gymnasium
import numpy as np
from gymnasium import spaces

import epic_rl

# The high gain is stable at a delay of 1 and not of 2. It is a little more common than failures may be.
FAMILY = {
    "family": {
        "factory": "benchmarks.coverage_margins:Integrator",
        "horizon": 12,
        "return_range": [0, 12],
        "parameters": {"gain": {"choice": [0.1, 0.9], "weights": [0.79, 0.21]}},
    },
    "requirement": {"failure_at_most": 0.2, "fail_on_termination": True},
    "train": {"workers": 0},
}
TRUE_MARGIN = 1


class Integrator(gymnasium.Env):
    observation_space = action_space = spaces.Box(-9.0, 9.0, (1,))

    def __init__(self, gain):
        self.gain = gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.ones(1, np.float32)
        return self.x, {}

    def step(self, action):
        self.x = self.x + self.gain * action
        return self.x, 1.0, bool(abs(self.x[0]) > 1.5), False, {}


def delay_margin(seed):
    found = epic_rl.margins(np.negative, family=FAMILY, vary="action_delay", tasks=100, seed=seed)
    margin = found["margins"]["action_delay"]
    yield "Margin: delay of a loop with a closed form", [(margin["high"] or 0, TRUE_MARGIN)]
    unrefuted = max(each["value"] for each in margin["tried"] if each["verdict"] != "fail")
    yield "Misuse: the largest delay that did not fail read as the margin", [(unrefuted, TRUE_MARGIN)]
