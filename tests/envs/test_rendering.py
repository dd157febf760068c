"""Rendering with no display. MuJoCo chooses its renderer on import, so this needs a process of its own."""

import ctypes.util
import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys, gymnasium
for name in sys.argv[1:]:
    with gymnasium.make(f"epic_rl:epic/{name}-v0", render_mode="rgb_array") as env:
        env.reset(seed=0)
        env.step(env.action_space.sample())
        frame = env.render()
        print(frame.ndim == 3 and frame.std() > 1)
"""
ROBOTS = [
    "halfcheetah-gravity",
    "hopper-bodyparts",
    "walker-gravity",
    "swimmer-uniform",
    "ant-direction",
    "humanoid-direction",
]


@pytest.mark.parametrize("names", [["cartpole-uniform", "lunarlander-gmm"], ROBOTS])
@pytest.mark.slow
def test_frames_show_something(names):
    environment = os.environ | {"SDL_VIDEODRIVER": "dummy"}
    if names is ROBOTS:
        if not ctypes.util.find_library("OSMesa"):
            pytest.skip("OSMesa is not installed")
        environment["MUJOCO_GL"] = "osmesa"
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *names], env=environment, capture_output=True, text=True
    )
    assert done.stdout.split().count("True") == len(names), done.stderr
