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
    "halfcheetah-gravity": Course("HalfCheetah-v5", 1000, [64, 64], None, 15, 120, 0),
    "hopper-gravity": Course("Hopper-v5", 1000, [64, 64], 2000, 15, 400, 4),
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


def episodes(course, tasks, act):
    """Yields the returns of ten tasks at a time. `act` takes their observations together."""
    upcoming = cycle(tasks)
    envs = [Tasks(course, upcoming) for _ in range(10)]
    for first in range(0, len(tasks), len(envs)):
        observations = [env.reset(seed=first + lane)[0] for lane, env in enumerate(envs)]
        returns, alive = [0.0] * len(envs), set(range(len(envs)))
        while alive:
            actions = act(observations)
            for lane in list(alive):
                observations[lane], reward, *over, _ = envs[lane].step(actions[lane])
                returns[lane] += float(reward)
                if any(over):
                    alive.remove(lane)
        yield returns
