"""Tuned settings for each environment and method, and the presets."""

from collections.abc import Iterator
from typing import Any

from epic_rl.errors import unknown

Layer = dict[str, dict[str, Any]]

# By environment; None is a user's own. The [learner] section here is epic's.
_ENVIRONMENTS: dict[str | None, Layer] = {
    None: {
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
    "lander": {"train": {"tasks": 2000, "memory": 5, "draws": 2}, "learner": {"discount": 0.997}},
    "halfcheetah": {"train": {"tasks": 1000, "memory": 5, "draws": 2}, "policy": {"action_std": 0.4}},
    "hopper": {"train": {"tasks": 3000, "memory": 5, "draws": 2}},
    "walker": {"train": {"tasks": 2000, "memory": 4, "draws": 2}},
    "swimmer": {"train": {"tasks": 1000, "memory": 5, "draws": 2}, "learner": {"discount": 0.999}},
    "ant": {"train": {"tasks": 500, "memory": 5, "draws": 2}, "policy": {"action_std": 0.15}},
    "humanoid": {"train": {"tasks": 2000, "memory": 10, "draws": 2}},
}

# Other methods keep an environment's settings, except its [learner] section and these.
_METHODS: dict[tuple[str, str | None], Layer] = {
    ("epicg", "cartpole"): {"learner": {"learning_rate": 0.03}},
}

# A task that is played for many steps is a block of its own.
LONG_TASKS: Layer = {"train": {"memory": 1, "draws": 10}}


def default_layers(environment: str | None, method: str) -> Iterator[Layer]:
    yield {
        name: values
        for name, values in _ENVIRONMENTS[environment].items()
        if name != "learner" or method == "epic"
    }
    yield _METHODS.get((method, environment), {})


def preset_layer(preset: str, environment: str | None, method: str) -> Layer:
    if preset == "paper":
        printed = {"learning_rate": 1e-4, "final_learning_share": 1.0, "prior_rate": 0.9, "prior_decay": 0.95}
        plain_step = (
            {"optimiser": "sgd", "standardise": False, "prior_weight": 1.0} if method == "epicg" else {}
        )
        return {
            "train": {"tasks": 2000, "memory": 25, "draws": 10},
            "policy": {"normalise": False},
            "learner": printed | plain_step,
            "certificate": {"snapshots": []},
        }
    if preset == "certified":
        return {"certificate": {"snapshots": [0.5 if environment == "cartpole" else 0.7]}}
    raise unknown("preset", preset, ["paper", "certified"])
