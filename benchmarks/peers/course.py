"""What every library is asked to do: the same tasks, in Gymnasium's stock environments."""

from itertools import cycle
from typing import NamedTuple

import gymnasium


class FinishedError(Exception):
    """Ends a run from inside its library's loop."""


class Course(NamedTuple):
    env_id: str
    horizon: int
    hidden: list[int]
    target: float | None
    least_seconds: float  # of training to time, however soon the target comes
    most_seconds: float
    look_seconds: float  # the shortest wait between two held-out tests


COURSES = {
    "cartpole-uniform": Course("CartPole-v1", 200, [32], 195, 4, 120, 0.05),
    "halfcheetah-gravity": Course("HalfCheetah-v5", 1000, [64, 64], 4000, 15, 240, 4),
    "hopper-gravity": Course("Hopper-v5", 1000, [64, 64], 2000, 15, 240, 4),
}


class Tasks(gymnasium.Wrapper):
    """Each episode is the next of the tasks, which several environments may share."""

    def __init__(self, course, tasks):
        super().__init__(gymnasium.make(course.env_id, max_episode_steps=course.horizon))
        self._tasks = tasks

    def reset(self, **options):
        task, env = next(self._tasks), self.unwrapped
        if "gravity_scale" in task:
            env.model.opt.gravity[2] = -9.81 * task["gravity_scale"]
        else:
            env.masscart, env.masspole, env.length = task["cart_mass"], task["pole_mass"], task["pole_length"]
            env.total_mass, env.polemass_length = env.masscart + env.masspole, env.masspole * env.length
        return self.env.reset(**options)


def episodes(course, tasks, controller):
    """Yields the returns of ten tasks at a time.

    `controller` takes their seeds, and gives a function from their observations and last rewards to actions.
    """
    upcoming = cycle(tasks)
    envs = [Tasks(course, upcoming) for _ in range(10)]
    for first in range(0, len(tasks), len(envs)):
        seeds = range(first, first + len(envs))
        observations = [env.reset(seed=seed)[0] for seed, env in zip(seeds, envs, strict=True)]
        act, alive = controller(seeds), set(range(len(envs)))
        rewards, returns = [0.0] * len(envs), [0.0] * len(envs)
        while alive:
            actions = act(observations, rewards)
            for lane in list(alive):
                observations[lane], rewards[lane], *over, _ = envs[lane].step(actions[lane])
                returns[lane] += float(rewards[lane])
                if any(over):
                    alive.remove(lane)
        yield returns
