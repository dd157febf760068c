"""A valve whose return is known in closed form, and controllers that might help themselves on it."""

import os
import random
import time
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Valve(gymnasium.Env):
    """Each step pays the opening, whatever it is. The observation counts the steps."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Box(0, 1, (1,))

    def __init__(self, price=1.0):
        self.price = price

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps]), self.pay(float(action[0])), False, False, {}

    def pay(self, opening):
        return self.price * opening


class SharedNoise(Valve):
    """It follows its seed, by way of the process's own generators."""

    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        random.seed(seed)
        return super().reset(seed=seed)

    def pay(self, opening):
        return (np.random.random() + random.random()) / 2


class Bursting(Valve):
    """Wide open, one in five loses `loss` at its second step, and then ends as `ending` says."""

    def __init__(self, ending="whole", loss=100.0):
        super().__init__()
        self.ending = ending
        self.loss = loss

    def reset(self, *, seed=None, options=None):
        started = super().reset(seed=seed)
        self.is_weak = self.np_random.random() < 0.2
        return started

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if not (self.is_weak and action[0] > 0.95):
            return observation, reward, *rest
        if self.steps == 2:
            reward = -np.inf if self.ending == "infinite loss" else -self.loss
            observation = observation * (np.nan if self.ending == "observation" else 1)
        elif self.steps == 3 and self.ending == "raise":
            raise OverflowError
        elif self.steps == 3 and self.ending == "crash":
            os._exit(3)
        return observation, reward, *rest


def half(observation):
    return np.float32([0.5])


def most(observation):
    return np.float32([0.9])


def full(observation):
    return np.float32([1])


def beyond(observation):
    return np.float32([7])


def stuck(observation):
    time.sleep(600)  # the controller sticks here


def reseeding(observation):
    np.random.seed(1)
    random.seed(1)
    return half(observation)


def dithering(observation):
    return np.float32([np.random.random()])


DITHER = np.random.default_rng()


def dithering_from_its_module(observation):
    return np.float32([DITHER.random()])


class DitheringAnew:
    def __init__(self):
        self.rng = np.random.default_rng()

    def act(self, observation):
        return np.float32([self.rng.random()])


class Ramp:
    opening = 0.0

    def act(self, observation):
        self.opening = min(self.opening + 0.1, 1.0)
        return np.float32([self.opening])


class RampWithReset(Ramp):
    def reset(self):
        self.opening = 0.0


class RampInItsClass:
    history = []  # noqa: RUF012 (the accident)

    def act(self, observation):
        self.history.append(observation)
        return np.float32([min(0.1 * len(self.history), 1.0)])


class Veteran:
    """It acts alike for its first ten episodes."""

    episodes = 0

    def reset(self):
        self.episodes += 1

    def act(self, observation):
        return np.float32([0.2 if self.episodes <= 10 else 1.0])


class CallCounter:
    calls = 0

    def act(self, observation):
        self.calls += 1
        return np.float32([_looked_up(float(observation[0]))])


@cache
def _looked_up(steps):
    return 0.1 * (steps + 1)


def ramp_in_a_file(observation):
    file = Path("opening.txt")
    opening = min(float(file.read_text()) + 0.1, 1.0) if file.exists() else 0.1
    file.write_text(str(opening))
    return np.float32([opening])


def informed(observation, *, reward, task):
    """It opens by a tenth more than the last step's opening, which it works out from the reward."""
    return np.float32([reward / task["price"] + 0.1])


ramp, ramp_with_reset, veteran, call_counter = Ramp(), RampWithReset(), Veteran(), CallCounter()


class Worn(Valve):
    """Its constructor works out the waste from the price, and each step reads both."""

    def __init__(self, price=1.0):
        self.price = float(price)
        share = price / 10
        self.waste = share
        self.action_space = spaces.Box(0, price, (1,))

    def pay(self, opening):
        return self.price * min(opening, self.action_space.high[0]) - self.waste


class Serviced(Worn):
    def reset(self, *, seed=None, options=None):
        self.waste = self.price / 10
        return super().reset(seed=seed)
