"""SAC updates a second against Stable-Baselines3's, which must be installed for this alone.

Both learn Pendulum with one update a step, an episode at a time, and the time includes the stepping.
"""

import time

from stable_baselines3 import SAC

import epic_rl
from benchmarks.tables import ROOT, fresh_run, record

STEPS, WARM_STEPS = 2000, 400


def ours(width, minibatch):
    brief = {"certificate.tasks": 1, "train.workers": 0}
    source = fresh_run("sac-speed-source")
    pendulum = ROOT / "examples" / "pendulum.toml"
    epic_rl.train(pendulum, tasks=1, settings=brief | {"policy.hidden": [width, width]}, out=source)
    marks = {}
    epic_rl.adapt(
        source,
        method="sac",
        steps=WARM_STEPS + STEPS + 200,
        from_scratch=True,
        settings=brief | {"adapt.critic_hidden": [width, width], "adapt.minibatch": minibatch},
        out=fresh_run("sac-speed"),
        on_progress=lambda progress: marks.setdefault(progress.done, time.perf_counter()),
    )
    return STEPS / (marks[WARM_STEPS + STEPS] - marks[WARM_STEPS])


def theirs(width, minibatch):
    sizes = {"batch_size": minibatch, "policy_kwargs": {"net_arch": [width, width]}}
    model = SAC(
        "MlpPolicy", "Pendulum-v1", train_freq=(1, "episode"), gradient_steps=-1, device="cpu", **sizes
    )
    model.learn(WARM_STEPS)
    started = time.perf_counter()
    model.learn(STEPS, reset_num_timesteps=False)
    return STEPS / (time.perf_counter() - started)


if __name__ == "__main__":
    for width, minibatch in ((64, 128), (256, 256)):
        mine, other = ours(width, minibatch), theirs(width, minibatch)
        figures = {"epic_rl": mine, "stable_baselines3": other, "ratio": mine / other}
        record("sac_speed", {"hidden": f"{width}x{width}", "minibatch": minibatch}, figures)
