"""Stores one of each thing that a user can keep, with the epic-rl that is on the path.

At a release, run `python write_fixtures.py FOLDER`, and copy FOLDER to fixtures/COMMIT.
In its text files, put /project in place of FOLDER's own path.
"""

import csv
import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np

import epic_rl

PLANT = '''import gymnasium
import numpy as np


class Plant(gymnasium.Env):
    """The reward is higher the nearer the level is to zero."""

    observation_space = gymnasium.spaces.Box(-5.0, 5.0, (1,))
    action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, gain=1.0, render_mode=None):
        self.gain = gain

    def render(self):
        return np.zeros((2, 2, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(-1, 1)
        return np.float32([self.level]), {}

    def step(self, action):
        self.level = np.clip(self.level + 0.3 * self.gain * action[0], -5, 5)
        return np.float32([self.level]), float(np.exp(-abs(self.level))), False, False, {}
'''
SOURCE = '[family]\nfactory = "stored_plant:Plant"\nhorizon = 5\nreturn_range = [0, 5]\n'
SMALL = """
[train]
tasks = 8
memory = 2
draws = 1
workers = 0
checkpoint_seconds = 0
[policy]
hidden = [2]
[learner]
critic_hidden = [2]
[certificate]
tasks = 40
rollouts = 1
episodes = 2
[measures]
probes = 0
"""
INPUTS = {
    "stored_plant.py": PLANT,
    "plant.toml": SOURCE + "[family.parameters]\ngain = { uniform = [0.5, 1.5] }\n" + SMALL,
    "fleet.toml": SOURCE + 'table = "fleet.csv"\nignore_columns = ["site"]\nholdout = 0.5\n' + SMALL,
    "fleet.csv": "site;gain\n" + "".join(f"Site {row};0,{row * row + 11}\n" for row in range(8)),
    "study.toml": '[study]\nfamilies = ["plant.toml"]\nseeds = [0, 1]\nalso_deterministic = true\n',
}
ADAPTIVE = {"policy.encoder_hidden": [2], "policy.code": 1, "learner.minibatch": 4, "learner.warm_steps": 0}
OBSERVATIONS = [[-0.7], [0.1], [0.9]]


def interrupt_at(stage, done):
    def on_progress(progress):
        if progress.stage == stage and progress.done >= done:
            raise KeyboardInterrupt

    return on_progress


def actions_of(path):
    policy = epic_rl.load(path).sample(seed=3)
    return [policy.act(np.float32(seen), reward=0.5).tolist() for seen in OBSERVATIONS]


def returns_of(run):
    with Path(run, "tasks.csv").open() as file:
        return [float(row["return"]) for row in csv.DictReader(file)]


def write_runs():
    epic_rl.train("fleet.toml", out="finished", settings={"requirement.return_at_least": 0.01})
    halfway = interrupt_at("Training", 4)
    with suppress(KeyboardInterrupt):
        snapshot = {"certificate.snapshots": [0.25]}
        epic_rl.train("plant.toml", tasks=12, out="interrupted", settings=snapshot, on_progress=halfway)
    with suppress(KeyboardInterrupt):
        epic_rl.train(
            "plant.toml", method="epic-adaptive", out="adaptive", settings=ADAPTIVE, on_progress=halfway
        )
    adapting = {"task": {"gain": 1.2}, "steps": 20, "settings": {"certificate.tasks": 4}}
    epic_rl.adapt("interrupted", method="fine-tune", out="adapted", **adapting)
    with suppress(KeyboardInterrupt):
        stop = interrupt_at("Steps on this block", 5)
        epic_rl.adapt("interrupted", method="fine-tune", out="adapting", on_progress=stop, **adapting)


def write_agents():
    shared = {"policy.hidden": [2], "learner.critic_hidden": [2]}
    next_returns = {}
    for method, own in (("epic", {}), ("epic-adaptive", ADAPTIVE)):
        env = gymnasium.make("Pendulum-v1")
        agent = epic_rl.Lifelong(
            env.observation_space,
            env.action_space,
            method=method,
            memory=2,
            draws=1,
            horizon=5,
            return_range=(-90, 0),
            settings=shared | own,
        )
        for _ in range(3):
            agent.learn(env)
        agent.save(f"{method}.safetensors")
        next_returns[method] = [agent.learn(env)["return"] for _ in range(2)]
    return next_returns


def write_studies():
    with suppress(KeyboardInterrupt):
        epic_rl.study("study.toml", out="study", on_progress=interrupt_at("Cells", 1))
    with suppress(KeyboardInterrupt):
        epic_rl.study("figure-2-small", out="figure-2-small", on_progress=interrupt_at("Cells", 0))
    for cell in Path("figure-2-small").glob("*/"):
        shutil.rmtree(cell)


def write_records():
    epic_rl.certify("finished", require=0.01, out="record")
    epic_rl.certify_returns([3 + row % 7 / 4 for row in range(40)], return_range=(0, 5), out="returns-record")


def main(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)
    for name, text in INPUTS.items():
        Path(name).write_text(text)
    write_runs()
    write_studies()
    write_records()
    expected = {"observations": OBSERVATIONS, "agents": write_agents(), "actions": {}, "returns": {}}
    for run in ("finished", "interrupted", "adaptive", "adapted", "adapting"):
        expected["actions"][run] = actions_of(run)
    for run in ("interrupted", "adaptive", "adapting", "study/plant-epic-seed1"):
        shutil.copytree(run, "resumed")
        epic_rl.resume("resumed")
        expected["returns"][run] = returns_of("resumed")
        shutil.rmtree("resumed")
    Path("expected.json").write_text(json.dumps(expected))

    # A page is large, and only its presence is ever read.
    for page in Path().rglob("report.html"):
        page.write_text("")
    for lock in Path().rglob(".lock"):
        lock.unlink()
    shutil.rmtree("__pycache__", ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
