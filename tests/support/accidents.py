"""Environments with the ordinary accidents that would make a certificate false, and their sound twins."""

import random
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium import spaces
from toys import Toy


class Consumer(Toy):
    """Uses up what it is given: one outage of 6, wherever that list is."""

    def __init__(self, outages=None, plan=None):
        self.outages, self.plan = outages, plan

    def pay(self, action):
        outages = self.plan["outages"] if self.plan else self.outages
        return 1.0 - (outages.pop() if outages else 0)


MODULE_NOISE = np.random.default_rng(0)


class Gusty(Toy):
    """A share of the episodes pay nothing. `source` says where that chance comes from."""

    built = 0

    def __init__(self, source, share=0.3):
        self.source, self.share, self.wear = source, share, 0
        Gusty.built += 1
        own = {"generator": np.random.default_rng, "legacy": np.random.RandomState, "python": random.Random}
        self.wind = SimpleNamespace(rng=own.get(source, np.random.default_rng)(0))
        hidden = np.random.default_rng(0)
        self.hidden = lambda: hidden.random()
        if source == "global":
            np.random.seed(0)

    def reset(self, *, seed=None, options=None):
        started = super().reset(seed=7 if self.source == "constant seed" else seed)
        self.wear += 1
        draws = {
            "hidden": self.hidden,
            "global": np.random.random,
            "wear": lambda: 1 / self.wear,
            "class": lambda: Gusty.built % 2,
            "module": MODULE_NOISE.random,
            "entropy": random.SystemRandom().random,
            **dict.fromkeys(("own", "constant seed"), self.np_random.random),
        }
        self.luck = draws.get(self.source, self.wind.rng.random)()
        return started

    def observe(self):
        return np.float32([getattr(self, "luck", 0) * bool(self.steps)])

    def pay(self, action):
        return float(self.luck >= self.share)


class Rulebreaker(Toy):
    def __init__(self, rule):
        self.rule = rule

    def reset(self, *, seed=None, options=None):
        started = super().reset(seed=seed)
        return np.zeros(2) if self.rule == "old reset" else started

    def step(self, action):
        observation, reward, ended, cut, info = super().step(action)
        return {
            "old step": (observation, reward, ended, info),
            "rewards": (observation, np.ones(2), ended, cut, info),
            "no reward": (observation, None, ended, cut, info),
            "flags": (observation, reward, np.array([True, False]), cut, info),
            "shape": (np.zeros(3), reward, ended, cut, info),
            "cost": (observation, reward, ended, cut, {"cost": [1, 2]}),
            "logit mask": (observation, reward, ended, cut, {"action_mask": np.array([0, -np.inf])}),
        }[self.rule]


class Floor(Toy):
    """Its action has one bound, and the best is 2 inside it."""

    def __init__(self, side):
        self.best = 22 * side
        self.action_space = spaces.Box(*sorted([20 * side, np.inf * side]), (1,))

    def pay(self, action):
        return 1 - min(abs(float(action[0]) - self.best) / 4, 1)


class Gains(Toy):
    def __init__(self, **ignored):
        self.gains = np.ones(2)

    def pay(self, action):
        return float(np.sum(self.gains * 0.25))


class Lenient(Toy):
    """Takes any action."""

    action_space = spaces.Box(0, 1, (1,))

    def step(self, action):
        return self.observe(), float(np.ravel(action)[0]), False, False, {}


class Silent(Toy):
    def __init__(self, reports):
        self.reports = reports

    def info(self):
        return {"cost": 0.0} if self.reports else {}


def pendulum():
    return gymnasium.make("Pendulum-v1")


def normalised():
    return gymnasium.wrappers.NormalizeReward(pendulum())
