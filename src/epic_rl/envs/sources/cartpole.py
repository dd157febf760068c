"""CartPole's rules, shared by its compiled rollout and its Gymnasium environment."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv

from epic_rl.envs.builtin import CARTPOLE, CARTPOLE_REWARDS, complete
from epic_rl.errors import unknown

_GRAVITY = 9.8
_FORCE = 10.0
_TIME_STEP = 0.02
_TRACK_LIMIT = 2.4
_ANGLE_LIMIT = math.radians(12)


def start(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).uniform(-0.05, 0.05, 4)


def advance(xp: Any, state: Any, push_right: Any, task: Mapping[str, Any]) -> Any:
    """One Euler step of states of shape (..., 4). `xp` is NumPy or JAX's NumPy."""
    speed = state[..., 1]
    angle = state[..., 2]
    spin = state[..., 3]
    sin = xp.sin(angle)
    cos = xp.cos(angle)
    length = task["pole_length"]
    total_mass = task["cart_mass"] + task["pole_mass"]
    pole_share = task["pole_mass"] / total_mass
    drive = xp.where(push_right, _FORCE, -_FORCE) / total_mass + pole_share * length * spin**2 * sin
    spin_rate = (_GRAVITY * sin - cos * drive) / (length * (4 / 3 - pole_share * cos**2))
    acceleration = drive - pole_share * length * spin_rate * cos
    return state + _TIME_STEP * xp.stack([speed, acceleration, spin, spin_rate], axis=-1)


def outcome(xp: Any, state: Any, task: Mapping[str, Any], reward: str) -> tuple[Any, Any]:
    """The reward for reaching a state, and whether the episode ends there."""
    position = state[..., 0]
    angle = state[..., 2]
    ended = (xp.abs(position) > _TRACK_LIMIT) | (xp.abs(angle) > _ANGLE_LIMIT)
    if reward == "distance":
        return xp.exp(-xp.abs(position - task["goal"])), ended
    return xp.ones_like(position), ended


class CartPoleTask(CartPoleEnv):
    """Gymnasium's spaces, reset and drawing, with this module's rules."""

    def __init__(self, reward: str = "alive", render_mode: str | None = None, **task: float) -> None:
        super().__init__(render_mode=render_mode)
        if reward not in CARTPOLE_REWARDS:
            raise unknown("reward", reward, CARTPOLE_REWARDS)
        self._reward = reward
        task = complete(CARTPOLE, task)
        self.masscart = task["cart_mass"]
        self.masspole = task["pole_mass"]
        self.length = task["pole_length"]
        self.goal = task["goal"]
        self.total_mass = self.masscart + self.masspole
        self.polemass_length = self.masspole * self.length

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        task = {
            "cart_mass": self.masscart,
            "pole_mass": self.masspole,
            "pole_length": self.length,
            "goal": self.goal,
        }
        state = advance(np, np.asarray(self.state), action == 1, task)
        self.state = state
        reward, ended = outcome(np, state, task, self._reward)
        if self.render_mode == "human":
            self.render()
        return state.astype(np.float32), float(reward), bool(ended), False, {}
