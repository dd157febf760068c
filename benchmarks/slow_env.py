"""A user's environment whose steps are slow."""

from gymnasium.envs.classic_control import PendulumEnv


class SlowPendulum(PendulumEnv):
    def step(self, action):
        sum(range(60_000))  # about a millisecond of work
        return super().step(action)
