"""One episode as a video. It is a program, because MuJoCo chooses its renderer once, on import."""

import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import av
import gymnasium
import numpy as np

from epic_rl.controllers.python import named_controller
from epic_rl.envs.family import Family
from epic_rl.envs.loading import load_family
from epic_rl.envs.phased_family import load_whole, phase_of
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.errors import EpicError, EpisodeError, InputError, describe
from epic_rl.evaluation.evaluators import ControllerEvaluator, Evaluator, PolicyEvaluator, play_all
from epic_rl.evaluation.results import EvalResults
from epic_rl.files.exported import read_export
from epic_rl.files.policy_file import POLICY, read_posterior
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator
from epic_rl.seeding import Purpose, Seeds
from epic_rl.storage.folder import RunFolder
from epic_rl.storage.records import Record

_CODECS = {".mp4": ("h264", "yuv420p"), ".webm": ("libvpx-vp9", "yuv420p"), ".gif": ("gif", "rgb8")}
_MOST_FRAMES_A_SECOND = 30
_ROBOT_REMEDY = "Install OSMesa (on Debian: apt-get install libosmesa6), or set MUJOCO_GL=egl for a GPU."
_OWN_REMEDY = 'The environment must take render_mode="rgb_array", and return a picture from render().'


class _Camera(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, every: int, on_frame: Callable[[Any], None]) -> None:
        super().__init__(env)
        self._every, self._on_frame, self._steps = every, on_frame, 0

    def reset(self, **options: Any) -> Any:
        started = self.env.reset(**options)
        self._on_frame(self.env.render())
        return started

    def step(self, action: Any) -> Any:
        stepped, self._steps = self.env.step(action), self._steps + 1
        if self._steps % self._every == 0:
            self._on_frame(self.env.render())
        return stepped


def _first_frame(env: gymnasium.Env) -> np.ndarray:
    if scene := getattr(getattr(env.unwrapped, "model", None), "vis", None):
        scene.quality.shadowsize = scene.quality.offsamples = 0  # slow to draw with no GPU
    env.reset(seed=0)
    frame = np.asarray(env.render())
    if frame.shape[2:] != (3,):
        raise ValueError("render() gave no RGB picture")
    return frame


def record_run(
    run: Path, video: Path, values: dict[str, Any], seed: int, phase: str | None, **acting: Any
) -> dict[str, Any]:
    settings = RunFolder(run).read_config().family
    posterior = read_posterior(run)
    if phase is None:
        family = load_family(load_family(settings).single_task(values))
    else:
        family = phase_of(load_whole(settings), phase).with_fixed(values)
    seeds = Seeds(seed, Purpose.EVALUATE)
    task = family.stream.task(seeds, 0)
    posterior.model.encoder.task_values(task.parameters)
    results = _filmed(family, EpisodeSpec(task, seeds), partial(PolicyEvaluator, posterior, **acting), video)
    if results.first_fault:
        raise EpisodeError(results.first_fault)
    return {"return": float(results.returns[0]), "steps": results.steps, "task": task.parameters}


def record_again(run: Path, video: Path, episode: int) -> dict[str, Any]:
    """An episode of a saved certificate. One that broke is shown as far as it went."""
    record = Record(run)
    replay, family = record.replay(episode), load_whole(record.folder.read_config().family)
    family = phase_of(family, replay.phase).with_fixed(replay.task)
    spec = replay.eval_set(family).spec(episode)
    evaluator_on: Callable[[GymnasiumSimulator], Evaluator]
    if replay.controller == POLICY:
        evaluator_on = partial(PolicyEvaluator, read_posterior(run), **replay.acting)
    elif replay.folder is None:
        evaluator_on = partial(
            ControllerEvaluator, read_export(run / Path(replay.controller).name).controller(family)
        )
    else:
        controller = named_controller(replay.controller, replay.folder, family.any_spaces()[1])
        evaluator_on = partial(ControllerEvaluator, controller)
    results = _filmed(family, spec, evaluator_on, video)
    return {
        "return": None if results.first_fault else float(results.returns[0]),
        "recorded_return": record.return_of(episode),
        "fault": results.first_fault,
        "steps": results.steps,
        "task": spec.task.parameters,
    }


def _filmed(
    family: Family, spec: EpisodeSpec, evaluator_on: Callable[[GymnasiumSimulator], Evaluator], video: Path
) -> EvalResults:
    try:
        env_factory = replace(
            family.env_factory, fixed={**family.env_factory.fixed, "render_mode": "rgb_array"}
        )
        env = env_factory.build(spec.task.parameters)
        height, width, _ = _first_frame(env).shape
    except Exception as error:
        remedy = _ROBOT_REMEDY if "mujoco" in sys.modules else _OWN_REMEDY
        raise InputError(f"{family.name} cannot be rendered ({describe(error)}). {remedy}") from None

    with env, av.open(video, "w") as container:
        codec, pixels = _CODECS[video.suffix.lower()]
        steps_a_second = env.metadata.get("render_fps") or _MOST_FRAMES_A_SECOND
        every = math.ceil(steps_a_second / _MOST_FRAMES_A_SECOND)
        stream: Any = container.add_stream(codec, rate=math.ceil(steps_a_second / every))
        stream.width, stream.height, stream.pix_fmt = width + width % 2, height + height % 2, pixels

        def write(frame: Any) -> None:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame, np.uint8))))

        @contextmanager
        def filmed(task: Task) -> Iterator[gymnasium.Env]:
            yield _Camera(env, every, write)

        simulator = GymnasiumSimulator(filmed, family.horizon, family.settings.cost_key)
        results = play_all(evaluator_on(simulator), [spec])
        container.mux(stream.encode())
    return results


if __name__ == "__main__":
    request = json.load(sys.stdin)
    answer = Path(request.pop("answer"))
    try:
        record: Any = record_again if "episode" in request else record_run
        reply = record(Path(request.pop("run")), Path(request.pop("video")), **request)
    except EpicError as error:
        reply = {"error": str(error)}
    answer.write_text(json.dumps(reply, default=str))
