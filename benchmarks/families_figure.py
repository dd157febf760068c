"""Draw each built-in environment, with its own simulator. With no display, set MUJOCO_GL=osmesa."""

import gymnasium
from matplotlib.figure import Figure

from benchmarks.tables import ROOT

SHOWN = {
    "CartPole": "cartpole-uniform",
    "LunarLander": "lunarlander-uniform",
    "Swimmer": "swimmer-uniform",
    "HalfCheetah": "halfcheetah-gravity",
    "Hopper": "hopper-gravity",
    "Walker": "walker-gravity",
    "Ant": "ant-direction",
    "Humanoid": "humanoid-direction",
}


def frame(family):
    """A square from the middle, a few random steps after the start."""
    with gymnasium.make(f"epic_rl:epic/{family}-v0", render_mode="rgb_array") as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        for _ in range(50 if family.startswith("lunar") else 6):
            env.step(env.action_space.sample())
        picture = env.render()
    margin = (picture.shape[1] - picture.shape[0]) // 2
    return picture[:, margin : margin + picture.shape[0]]


if __name__ == "__main__":
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    for axes, (title, family) in zip(figure.subplots(2, 4).flat, SHOWN.items(), strict=True):
        axes.imshow(frame(family))
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(ROOT / "docs" / "figures" / "families.jpg", dpi=120, pil_kwargs={"quality": 88})
