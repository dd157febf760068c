"""The presets: settings as their sources print them, and those for the best certificate B."""

from epic_rl.errors import unknown
from epic_rl.learners.registry import METHODS
from epic_rl.runs.defaults import Layer
from epic_rl.runs.layers import merged

# LPG-FTW's experiments: tasks, iterations, episodes in each, step size, and EWC's penalty under gravity.
_LOCOMOTION: dict[str | None, tuple[int, int, int, float, float]] = {
    "halfcheetah": (20, 50, 10, 1.0, 1e-6),
    "hopper": (20, 100, 50, 0.01, 1e-7),
    "walker": (50, 200, 50, 0.1, 1e-7),
}
_VBLRL_PLANNING: Layer = {
    "train": {"tasks": 20, "draws": 1, "task_steps": 48_000},
    "policy": {
        "hidden": [128, 128],
        "action_std": 1e-6,
        "lookahead": 30,
        "candidates": 500,
        "elites": 50,
        "rounds": 5,
        "particles": 20,
    },
    "learner": {"updates_per_step": 5, "random_steps": 400, "replay_steps": 1_000_000},
}
_MODEL_BASED: dict[str, list[Layer]] = {
    "vblrl": [_VBLRL_PLANNING, {"learner": {"learning_rate": 6e-4, "minibatch": 256}}],
    "t-hip-mdp": [
        _VBLRL_PLANNING,
        {
            "learner": {
                "learning_rate": 2.5e-4,
                "embedding_learning_rate": 5e-4,
                "minibatch": 32,
                "samples": 50,
            }
        },
    ],
    "continual-dreamer": [
        {
            "train": {"tasks": 4, "task_steps": 1_000_000},
            "policy": {"hidden": [400] * 4, "recurrent": 200, "latents": 32, "classes": 32},
            "learner": {
                "learning_rate": 3e-4,
                "actor_learning_rate": 8e-5,
                "critic_learning_rate": 8e-5,
                "entropy_weight": 1e-4,
                "kl_weight": 1.0,
                "updates_per_step": 0.2,
                "replay_steps": 2_000_000,
                "sequence": 50,
                "dreams": 800,
                "dream_steps": 15,
            },
        }
    ],
}


def preset_layer(preset: str, environment: str | None, method: str) -> Layer:
    if preset == "certified":
        return {"certificate": {"snapshots": [0.5 if environment == "cartpole" else 0.75]}}
    if preset != "paper":
        raise unknown("preset", preset, ["paper", "certified"])
    if method in _MODEL_BASED:
        return merged(_MODEL_BASED[method])
    return _natural_gradient(environment, method) if METHODS[method].sequential else _epic(method)


def _epic(method: str) -> Layer:
    learner: dict[str, object] = {"learning_rate": 1e-4, "final_learning_share": 1.0}
    if METHODS[method].has_posterior:
        learner |= {"prior_rate": 0.9, "prior_decay": 0.95}
    if method.startswith("epicg"):
        learner |= {"optimiser": "sgd", "standardise": False, "prior_weight": 1.0}
    return {
        "train": {"tasks": 2000, "memory": 25, "draws": 10},
        "policy": {"normalise": False},
        "learner": learner,
        "certificate": {"snapshots": []},
    }


def _natural_gradient(environment: str | None, method: str) -> Layer:
    tasks, iterations, episodes, step_size, penalty = _LOCOMOTION.get(environment, _LOCOMOTION["halfcheetah"])
    return {
        "train": {"tasks": tasks, "draws": episodes, "task_steps": iterations * episodes * 1000},
        "policy": {"action_std": 1.0},
        "learner": {"step_size": step_size, "discount": 0.995, "gae_lambda": 0.97}
        | ({"penalty": penalty} if method == "ewc" else {}),
    }
