"""Draw a stride of the Go1 of `benchmarks.own_robot go1`. With no display, set MUJOCO_GL=osmesa."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

import epic_rl
from benchmarks.tables import ROOT, RUNS
from epic_rl.envs.loading import load_family
from epic_rl.storage.folder import RunFolder

RUN = RUNS / "quadruped-go1-0"
COMMAND = {"forward": 1.0, "sideways": 0.0, "turn": 0.0}
SHOWN_STEPS = (100, 104, 108, 112)

if __name__ == "__main__":
    family = load_family(RunFolder(RUN).read_config().family)
    view = {"render_mode": "rgb_array", "camera_name": "tracking", "width": 640, "height": 640}
    env = replace(family.env_factory, fixed=view).build(family.stream.example_tasks()[0].parameters | COMMAND)
    policy = epic_rl.load(RUN).mean()
    observation, _ = env.reset(seed=0)
    figure = Figure(figsize=(9, 1.9), layout="constrained")
    panels = iter(figure.subplots(1, len(SHOWN_STEPS)))
    for step in range(max(SHOWN_STEPS) + 1):
        if step in SHOWN_STEPS:
            axes = next(panels)
            axes.imshow(np.asarray(env.render())[120:440, 70:518])
            robot = env.unwrapped
            axes.set(title=f"{robot.data.time:.2f} s, {robot.data.qpos[0]:.2f} m", xticks=[], yticks=[])
        observation, *_ = env.step(policy.act(observation, deterministic=True))
    env.close()
    figure.savefig(ROOT / "docs" / "figures" / "go1.jpg", dpi=120, pil_kwargs={"quality": 88})
