"""Tuned settings for each environment and method."""

from collections.abc import Iterator
from typing import Any

from epic_rl.learners.registry import METHODS
from epic_rl.policies.settings import PolicySettings

Layer = dict[str, dict[str, Any]]

# By environment; None is a user's own. The [learner] section here is epic's and multitask's.
_ENVIRONMENTS: dict[str | None, Layer] = {
    None: {
        "policy": {"centre_actions": True},
        "learner": {"learning_rate": 1e-3},
        "certificate": {"snapshots": [0.8]},
    },
    "cartpole": {
        "train": {"tasks": 2000, "memory": 25, "draws": 10},
        "policy": {"hidden": [32], "sigma": 0.05},
        "learner": {
            "learning_rate": 5e-3,
            "critic_learning_rate": 5e-3,
            "critic_hidden": [32],
            "max_updates": 40,
            "minibatch": 512,
        },
        "certificate": {"tasks": 1000, "snapshots": [0.8]},
    },
    "lander": {"train": {"tasks": 4000, "memory": 20, "draws": 2}, "learner": {"discount": 0.997}},
    # Wider action noise lets some seeds settle on a slow gait.
    "halfcheetah": {"train": {"tasks": 1500, "memory": 5, "draws": 2}, "policy": {"action_std": 0.4}},
    # With a shorter sight, some seeds learn to sprint and fall.
    "hopper": {"train": {"tasks": 1500, "memory": 5, "draws": 2}, "learner": {"discount": 0.995}},
    "walker": {"train": {"tasks": 3000, "memory": 5, "draws": 2}},
    # Where the goal is hidden, a policy needs history. Ant and Humanoid learn sooner from their
    # joints' positions and velocities, which come first, than with hundreds of forces besides.
    "swimmer": {
        "train": {"tasks": 4000, "memory": 10, "draws": 2},
        "policy": {"history": True},
    },
    "ant": {
        "train": {"tasks": 16_000, "memory": 20, "draws": 1},
        "policy": {"history": True, "observed": 27, "action_std": 0.25},
        "learner": {"discount": 0.96, "gae_lambda": 0.85, "epochs": 8},
    },
    "humanoid": {
        "train": {"tasks": 2000, "memory": 10, "draws": 2},
        "policy": {"history": True, "observed": 45},
    },
}

# Other methods keep an environment's settings, except its [learner] section and these.
_METHODS: dict[str, Layer] = {
    "epicg-sac": {
        "train": {"tasks": 500},
        "adapt": {"method": "sac", "steps": 2000, "pull": 0.1, "learning_rate": 1e-3, "minibatch": 64},
        "certificate": {"tasks": 100, "snapshots": []},
    },
    "multitask": {"certificate": {"snapshots": []}},
    "adapt": {
        "adapt": {"method": "sac", "return_steps": 8, "trial_share": 0.2},
        "certificate": {"tasks": 50, "snapshots": []},
        "measures": {"probes": 0},
    },
}
# With few episodes in a batch, a far sight drowns the gradient in noise.
_NEAR_SIGHT = {"discount": 0.92, "gae_lambda": 1.0}
_CARTPOLE_PLANNING: Layer = {
    "policy": {"hidden": [32, 32], "lookahead": 30, "candidates": 32, "elites": 4, "rounds": 1},
    "learner": {"updates_per_step": 0.5},
}
_GRU: Layer = {"train": {"tasks": 6000}, "policy": {"history": "gru"}}
# By method, and by environment or family.
_PAIRS: dict[tuple[str, str | None], Layer] = {
    ("epic", "ant-forward-backward"): _GRU,
    ("multitask", "ant-forward-backward"): _GRU,
    ("epicg", "cartpole"): {"learner": {"learning_rate": 0.03}},
    ("epicg-sac", "cartpole"): {"train": {"memory": 10}, "learner": {"learning_rate": 0.03}},
    ("single-task", "cartpole"): {"learner": _NEAR_SIGHT | {"step_size": 0.06}},
    ("ewc", "cartpole"): {"learner": _NEAR_SIGHT | {"step_size": 0.02, "penalty": 0.01}},
    ("lpg-ftw", "cartpole"): {"train": {"draws": 6}, "learner": _NEAR_SIGHT | {"step_size": 0.03}},
    ("vblrl", "cartpole"): _CARTPOLE_PLANNING,
    ("t-hip-mdp", "cartpole"): _CARTPOLE_PLANNING,
    ("continual-dreamer", "cartpole"): {
        "policy": {"latents": 8, "classes": 4},
        "learner": {"updates_per_step": 0.05, "actor_learning_rate": 1e-3, "entropy_weight": 3e-3},
    },
    ("ewc", "halfcheetah"): {"train": {"draws": 4}, "learner": {"step_size": 0.5}},
    ("vblrl", "halfcheetah"): {"policy": {"lookahead": 6}},
    ("t-hip-mdp", "halfcheetah"): {"policy": {"lookahead": 6}},
    # A few thousand steps teach SAC's critics too little about a fast gait, and the actor loses it.
    ("adapt", "halfcheetah"): {"adapt": {"method": "fine-tune"}},
}

# A task that is played for many steps is a block of its own.
LONG_TASKS: Layer = {"train": {"memory": 1, "draws": 10}}

# With nothing to protect, the control may explore widely and learn at once.
FROM_SCRATCH: Layer = {
    "policy": {"action_std": 1.0},
    "adapt": {
        "method": "sac",
        "learning_rate": 3e-3,
        "pull": 0.0,
        "warm_share": 0.02,
        "trial_share": 0.0,
        "temperature": 0.1,
        "return_steps": 3,
    },
}


def _sequential_layers(environment: str | None, method: str) -> Iterator[Layer]:
    is_small = environment == "cartpole"
    yield {"train": {"tasks": 20}, "certificate": {"snapshots": []}}
    if METHODS[method].specialises:
        yield {"certificate": {"tasks": 20 if is_small else 10}}
    if METHODS[method].policy is PolicySettings:
        yield {
            "train": {"draws": 10 if is_small else 2, "task_steps": 5000 if is_small else 100_000},
            "policy": {"kind": "linear", "bounds": "clip", "normalise": False, "action_std": 0.6},
        }
        return
    own = METHODS[method].policy()
    yield {
        "train": {"draws": 1, "task_steps": 5000},
        "policy": own.model_dump(include={"hidden", "history", "action_std"}),
        "measures": {"episodes": 4 if is_small else 1},
    }
    if not METHODS[method].specialises:
        yield {"certificate": {"tasks": 200 if is_small else 50}}


def default_layers(environment: str | None, method: str, family: str | None = None) -> Iterator[Layer]:
    tuned = _ENVIRONMENTS[environment]
    yield {
        name: values for name, values in tuned.items() if name != "learner" or method in ("epic", "multitask")
    }
    if METHODS[method].sequential:
        yield from _sequential_layers(environment, method)
    yield _METHODS.get(method, {})
    yield _PAIRS.get((method, environment), {})
    yield _PAIRS.get((method, family), {}) if family else {}
