"""Held-out returns and certificates at the default settings, one process for each run."""

import argparse
from pathlib import Path
from statistics import mean

import gymnasium
import numpy as np

import epic_rl
from benchmarks.tables import ROOT, record, task_column, trained

CASES = {family["name"]: [family["name"]] for family in epic_rl.families()["families"]} | {
    "ant-forward-backward-correlations": [
        "ant-forward-backward",
        "--tasks=16000",
        "--set=policy.history=true",
    ],
    "cartpole-distance": ["cartpole-uniform", "--horizon", "300", "--set", "family.reward=distance"],
    "cartpole-epicg": ["cartpole-uniform", "--method", "epicg"],
    "cartpole-epicg-paper": ["cartpole-uniform", "--method", "epicg", "--preset", "paper"],
    "cartpole-epicg-sac": ["cartpole-uniform", "--method", "epicg-sac"],
    "halfcheetah-certified": ["halfcheetah-gravity", "--preset", "certified"],
    "halfcheetah-long": ["halfcheetah-gravity", "--tasks", "20", "--set", "train.task_steps=250000"],
    "halfcheetah-lag": ["halfcheetah-gravity", "--set", "train.lag=1"],
    "halfcheetah-memory-10": ["halfcheetah-gravity", "--memory", "10"],
    "hopper-certified": ["hopper-gravity", "--preset", "certified"],
    "pendulum": [str(ROOT / "examples" / "pendulum.toml")],
    "swimmer-100": ["swimmer-uniform", "--horizon", "100"],
}


def stock_cartpole_return(run: str | Path, episodes: int = 200) -> float:
    """The policy in Gymnasium's own CartPole, with cartpole-uniform's parameters set by hand."""
    world, rng, total = epic_rl.load(run), np.random.default_rng(0), 0.0
    for episode in range(episodes):
        env, policy = gymnasium.make("CartPole-v1", max_episode_steps=200), world.sample(seed=episode)
        cart = env.unwrapped
        cart.masscart, cart.masspole, cart.length = rng.uniform([1, 0.1, 0.3], [5, 0.5, 0.7])
        cart.total_mass, cart.polemass_length = cart.masscart + cart.masspole, cart.masspole * cart.length
        observation, over = env.reset(seed=episode)[0], [False]
        while not any(over):
            observation, reward, *over, _ = env.step(policy.act(observation))
            total += reward
    return total / episodes


def measure(case: str, seed: int) -> None:
    result, cost = trained(f"{case}-{seed}", [*CASES[case], "--seed", str(seed)])
    out = result["run"]
    returns = task_column(out, "return")
    record(
        "returns",
        {"case": case, "seed": seed},
        {
            "tasks": result["tasks"],
            "env_steps": result["env_steps"],
            "heldout_return": result["heldout_return"],
            "certificate_c": result["certificates"]["heldout"]["lower"],
            "certificate_b": result["certificates"]["pac_bayes"]["lower"],
            "certificate_a": result["certificates"]["lifetime"]["lower"],
            "life_mean": mean(returns),
            "tasks_250_to_300": mean(returns[250:300]) if len(returns) >= 300 else None,
            "in_stock_gymnasium": stock_cartpole_return(out) if case == "cartpole-uniform" else None,
        }
        | cost,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    for case in arguments.cases:
        for seed in arguments.seeds:
            measure(case, seed)
