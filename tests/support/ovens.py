"""A linear oven to calibrate, and logs of real ones whose physics are written out apart from it."""

import csv
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from helpers import SUPPORT

HEADER = ["machine", "episode", "seconds", "observation_0", "action_0"]


class Oven(gymnasium.Env):
    observation_space = spaces.Box(-100.0, 100.0, (1,))
    action_space = spaces.Box(0.0, 1.0, (1,))

    def __init__(self, power=1.0, loss=0.1, mass=1.0, noise=0.0, stored_heat=None, price=1.0):
        self.power, self.loss, self.mass, self.noise, self.stored_heat = power, loss, mass, noise, stored_heat

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature = self.start(options["observation"][0]) if options else self.np_random.uniform(0, 5)
        self.element = self.stored_heat
        return self.observe(), {}

    def start(self, logged):
        return float(logged)

    def step(self, action):
        heat = self.power * float(action[0])
        if self.element is not None:
            self.element = heat = 0.7 * self.element + 0.3 * heat
        self.temperature += (heat - self.loss * self.temperature) / self.mass
        return self.observe(), 1.0, False, False, {"cost": float(self.temperature > 12)}

    def observe(self):
        return np.array([self.temperature + self.noise * self.np_random.standard_normal()], np.float32)


class Deaf(Oven):
    def start(self, logged):
        return self.np_random.uniform(0, 5)


class Pretender(Deaf):
    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed, options=options)
        return (options["observation"] if options else observation), info


class WithGoal(Oven):
    """It takes the logged temperature, but draws its goal."""

    observation_space = spaces.Box(-100.0, 100.0, (2,))

    def reset(self, *, seed=None, options=None):
        self.goal = np.random.default_rng(seed).uniform(0, 10)
        return super().reset(seed=seed, options=options)

    def observe(self):
        return np.array([self.temperature, self.goal], np.float32)


class Slow(Oven):
    """Its element has a lag that no sensor shows, and starts cold."""

    def __init__(self, power, loss):
        super().__init__(power, loss, stored_heat=0.0)


class Brittle(Oven):
    def step(self, action):
        if self.power > 2.2:
            raise ArithmeticError("the solver failed")
        return super().step(action)


def family(factory="Oven", workers=0, **changes):
    parameters = {"power": {"uniform": [0.8, 1.2]}, "loss": {"uniform": [0.08, 0.12]}} | changes.pop(
        "parameters", {}
    )
    source = {
        "factory": f"ovens:{factory}",
        "search_path": str(SUPPORT),
        "horizon": 40,
        "return_range": [0, 40],
    }
    sections = {"logs": changes.pop("logs", {}), "train": {"workers": workers}}
    return {"family": source | {"parameters": parameters} | changes} | sections


def rows_of(
    machines,
    episodes=2,
    steps=40,
    noise=0.05,
    seed=0,
    lag=0.0,
    delay=0,
    offset=0.0,
    rail=np.inf,
    heat=None,
    rest=0.5,
):
    """`machines` are pairs of power and loss. With `heat`, an element that starts so warm lags behind."""
    rng = np.random.default_rng(seed)
    rows = []
    for number, (power, loss) in enumerate(machines):
        for episode in range(episodes):
            temperature, applied, pipe, element = rng.uniform(0, 5), rest, [rest] * delay, heat
            for step, action in enumerate(rng.uniform(0, 1, steps).repeat(3)[:steps]):
                reading = min(temperature + offset + noise * rng.standard_normal(), rail)
                rows.append([f"oven-{number}", episode, 2.0 * step, reading, action])
                pipe.append(action)
                applied = lag * applied + (1 - lag) * pipe.pop(0)
                element = None if heat is None else 0.7 * element + 0.3 * power * applied
                temperature += (power * applied if heat is None else element) - loss * temperature
    return rows


def saved(rows, header=HEADER, name="log.csv"):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return Path(name)
