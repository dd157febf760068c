"""One Meta-World task, with its goal shown and a new start in each episode."""

import copy
import inspect
from functools import cache, partial
from types import SimpleNamespace

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from scipy.spatial.transform import Rotation

# The hand is welded to its target, with no offset and a torque scale of 5.
WELD = (0, 0, 0, 0, 0, 0, -1, 0, 0, 0, 5)


@cache
def compiled(path):
    return mujoco.MjModel.from_xml_path(path)


class Mended:
    """Overrides two methods of every task's class."""

    def reset_mocap_welds(self):
        """Meta-World 3.0 assigns a whole row, which MuJoCo has since made longer."""
        self.model.eq_data[self.model.eq_type == mujoco.mjtEq.mjEQ_WELD, : len(WELD)] = WELD

    def _initialize_simulation(self):
        """Compiling is slow. An episode moves the model's bodies, so each gets its own copy."""
        model = copy.copy(compiled(self.fullpath))
        return model, mujoco.MjData(model)


@cache
def mended(task):
    stock = ALL_V3_ENVIRONMENTS[f"{task}-v3"]
    # MuJoCo's matrices are rotations already, and checking that takes a third of a step's time.
    unchecked = SimpleNamespace(from_matrix=partial(Rotation.from_matrix, assume_valid=True))
    inspect.getmodule(stock).Rotation = unchecked
    return type(task, (Mended, stock), {})


class MetaWorld(gymnasium.Env):
    """An episode is a success if any of its steps is, as in Continual World."""

    def __init__(self, task):
        self.env = mended(task)()
        # Meta-World's own constructors set these too, and it has no public way to.
        self.env._partially_observable = False
        self.env._freeze_rand_vec = False
        self.env._set_task_called = True
        self.env.seeded_rand_vec = True
        del self.env.sawyer_observation_space  # it was cached with the goal hidden
        self.observation_space = spaces.Box(-np.inf, np.inf, self.env.observation_space.shape, np.float64)
        self.action_space = self.env.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.env.np_random = self.np_random  # its own reset ignores a seed
        self.has_succeeded = False
        return self.env.reset()

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.has_succeeded |= bool(info["success"])
        return observation, float(reward), terminated, truncated, {"is_success": self.has_succeeded}

    def close(self):
        self.env.close()
