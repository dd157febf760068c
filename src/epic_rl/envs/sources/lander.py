"""LunarLander with engine powers of its own."""

from types import FunctionType
from typing import Any

from gymnasium.envs.box2d import lunar_lander
from gymnasium.utils import EzPickle

from epic_rl.envs.builtin import LANDER, complete


class LanderTask(lunar_lander.LunarLander):
    def __init__(self, render_mode: str | None = None, **task: float) -> None:
        super().__init__(render_mode=render_mode)
        EzPickle.__init__(self, render_mode, **task)
        powers = {name.upper(): value for name, value in complete(LANDER, task).items()}
        # Gymnasium's step reads the powers from its module. Giving that step a private copy
        # of the module's names leaves every other lander in the process alone.
        self._step = FunctionType(lunar_lander.LunarLander.step.__code__, vars(lunar_lander) | powers)

    def step(self, action: Any) -> Any:
        return self._step(self, action)
