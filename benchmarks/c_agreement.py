"""The C export of trained runs, against the Python policy, on the observations of that policy's episodes."""

import argparse
import ctypes
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import epic_rl
from benchmarks.tables import RUNS, record
from epic_rl.controllers.foreign import Signals
from epic_rl.envs.loading import load_family
from epic_rl.files.exported import read_export
from epic_rl.seeding import Purpose, Seeds
from epic_rl.storage.folder import RunFolder

_STEPS = 5000


def step_from(program, policy, observation, reward):
    """The C function's action, from the state that the Python policy has."""
    carry = policy._carry
    state = [carry[name].ravel() for name in policy._posterior.model.carry_sizes]
    inputs = [{"observation": observation, "reward": [reward]}[name] for name in program._interface.inputs]
    action = np.zeros(program._interface.actions, np.float32)
    arrays = [np.float32(each) for each in (np.concatenate([*state, [0]]), *inputs)]
    assert program._step(*(each.ctypes.data_as(ctypes.c_void_p) for each in (*arrays, action))) == 0
    return action


def largest_errors(name):
    run = RUNS / name
    family = load_family(RunFolder(run).read_config().family)
    with TemporaryDirectory() as folder:
        files = {"c": Path(folder, "controller.c"), "onnx": Path(folder, "controller.onnx")}
        epic_rl.export(run, **files)
        programs = [read_export(file).controller(family)._program for file in files.values()]
    policy = epic_rl.load(run).mean()
    errors = []
    for index in range(_STEPS // family.horizon):
        task = family.stream.task(Seeds(0, Purpose.EVALUATE), index)
        replays = [program.begin(task, seed=0) for program in programs]
        policy.reset()
        with family.env_factory.build(task.parameters) as env:
            observation, reward = env.reset(seed=index)[0], 0.0
            for _ in range(family.horizon):
                actions = [step_from(programs[0], policy, observation, reward)]
                actions += [act(Signals(observation, reward, None)) for act in replays]
                action = policy.act(observation, reward=reward, deterministic=True)
                errors.append(np.abs(np.array(actions) - action).max(axis=1))
                observation, reward, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    break
    largest = dict(zip(("c_step", "c_replay", "onnx_replay"), np.max(errors, axis=0).tolist(), strict=True))
    record("c_agreement", {"run": name}, {"steps": len(errors)} | largest)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="by their folders in runs/benchmarks")
    for name in parser.parse_args().runs:
        largest_errors(name)
