"""One-step environments whose expected return is known exactly."""

import gymnasium
import numpy as np
from gymnasium import spaces

AIM_WIDTH = 0.7
CLUES = 256


class _OneStep(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)
    observation = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation, {}

    def step(self, action):
        return self.observation, self.pay(action), True, False, {}


class Aim(_OneStep):
    """Pays a bell curve of the distance from the action to a hidden target."""

    action_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, target):
        self.target = target

    def pay(self, action):
        return np.exp(-((action[0] - self.target) ** 2) / (2 * AIM_WIDTH**2))


def expected_aim(world, target):
    """A linear policy's weights are (slope, bias, log of the action's spread), and it observes zero.

    The bias and the action noise integrate in closed form, and the log spread by quadrature.
    """
    (_, bias, log_spread), (_, bias_std, log_spread_std) = world.weights
    nodes, masses = np.polynomial.hermite_e.hermegauss(40)
    variance = AIM_WIDTH**2 + bias_std**2 + np.exp(2 * (log_spread + log_spread_std * nodes))
    paid = AIM_WIDTH / np.sqrt(variance) * np.exp(-((bias - target) ** 2) / (2 * variance))
    return float(masses @ paid / masses.sum())


class Flashcard(_OneStep):
    """The answer is unrelated to the clues: it can be memorised, but on a new card any policy scores 1/2."""

    observation_space = spaces.Box(-np.inf, np.inf, (CLUES,))

    def __init__(self, card, answer):
        self.observation = np.random.default_rng(int(card)).standard_normal(CLUES, np.float32)
        self.answer = answer

    def pay(self, action):
        return float(action == self.answer)


class Machine(_OneStep):
    """Pays 1 with the chance `quality`, whatever the action."""

    def __init__(self, quality):
        self.quality = quality

    def pay(self, action):
        return float(self.np_random.random() < self.quality)


class Lottery(_OneStep):
    """Pays a draw from a fixed law, whatever the action."""

    def __init__(self, law):
        self.law = law

    def pay(self, action):
        rng = self.np_random
        if self.law == "two-valued":
            return float(rng.random() < 0.8)
        if self.law == "rare-disaster" and rng.random() < 0.001:
            return -500.0
        return rng.beta(8, 2)
