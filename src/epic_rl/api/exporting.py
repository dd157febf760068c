"""Taking a policy out of the package: as an ONNX model, as C, or as a video."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from epic_rl.api.arguments import checked
from epic_rl.config.settings import Config, Seed
from epic_rl.envs.loading import load_family
from epic_rl.envs.phased_family import load_whole, phase_of
from epic_rl.errors import InputError, require_extra
from epic_rl.files.migrations.policies import splits_of
from epic_rl.files.origin import Origin
from epic_rl.files.outputs import output_path, write_output
from epic_rl.files.policy_file import read_posterior, weights_hash
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.processes.supervisor import describe_status, start_python
from epic_rl.schema import Section, parse
from epic_rl.storage.folder import CONFIG, RunFolder
from epic_rl.storage.records import CERTIFICATE, EXPORT, Record

_VIDEO_KINDS = (".mp4", ".webm", ".gif")
_RECORD = (
    "import runpy; from epic_rl.processes.signals import stops_raised\n"
    "with stops_raised(): runpy.run_module('epic_rl.exports.video', run_name='__main__')"
)


class _Choice(Section):
    draw: Seed | Literal["mean"]
    seed: Seed = 0
    episode: Seed | None = None


@checked
def export(
    run: str | Path,
    *,
    onnx: str | Path | None = None,
    c: str | Path | None = None,
    draw: int | Literal["mean"] = "mean",
    masked: bool = False,
) -> dict[str, Any]:
    """Write one deterministic controller as ONNX, as C or as both. Returns what `epic export --json` prints.

    Args:
        run: A run folder or a policy file.
        onnx: The ONNX file to write.
        c: The C file to write. Its header goes beside it.
        draw: A seed or "mean": which set of weights.
        masked: Add an input of the allowed actions, for an environment that reports them.
    """
    if onnx is None and c is None:
        raise InputError("Name the file to write, with --onnx or --c.")
    if c is not None:
        require_extra("emx_onnx_cgen", "c")
    require_extra("onnx", "onnx")
    from epic_rl.exports.onnx_model import onnx_model
    from epic_rl.files.onnx_file import ORIGIN_KEY

    draw = parse(_Choice, {"draw": draw}).draw
    posterior = read_posterior(Path(run))
    onnx_file = None if onnx is None else _export_path(onnx, ".onnx")
    c_file = None if c is None else _export_path(c, ".c")
    header = c_file and output_path(c_file.with_suffix(".h"), (".h",))
    if not posterior.model.is_traceable:
        raise InputError(
            "That run's controller plans or samples through a learned model at every step, so it is no "
            "fixed network and cannot be exported. Use it from Python, by epic_rl.load."
        )
    weights = posterior.weights.mean if draw == "mean" else posterior.draw(draw)
    model = onnx_model(posterior, weights, masked)
    config = RunFolder(Path(run)).read_config() if (Path(run) / CONFIG).exists() else None
    origin = _origin(posterior, draw, config)
    model.metadata_props.add(key=ORIGIN_KEY, value=origin.model_dump_json())
    inputs = _shapes(model.graph.input)
    outputs = _shapes(model.graph.output)
    if c_file and header:
        from epic_rl.exports.c_source import c_source

        source = c_source(c_file.stem, model, posterior, weights, origin)
        write_output(c_file, source.code.encode())
        write_output(header, source.header.encode())
        if not onnx_file:
            inputs = {name: [size] for name, size in source.interface.inputs.items()}
            outputs = {"action": [source.interface.actions]}
    if onnx_file:
        write_output(onnx_file, model.SerializeToString())
    files = {"onnx": onnx_file, "c": c_file, "header": header}
    family = str(run) if config else "FAMILY"
    return {kind: file and str(file) for kind, file in files.items()} | {
        "inputs": inputs,
        "outputs": outputs,
        "task_inputs": origin.task_inputs,
        "certify": shlex.join(["epic", "certify", str(c_file or onnx_file), "--family", family]),
        "origin": origin.model_dump(),
        "ignores_masks": not (masked or posterior.model.distribution.log_stds),
    }


def _export_path(name: str | Path, suffix: str) -> Path:
    file = output_path(name, (suffix,))
    if file.name == EXPORT + suffix and file.with_name(CERTIFICATE).exists():
        raise InputError(f"{file} is the controller of a record, which never changes. Choose another name.")
    return file


def _origin(posterior: WeightPosterior, draw: int | str, config: Config | None) -> Origin:
    return Origin(
        weights=weights_hash(posterior),
        draw=draw,
        lineage=list(posterior.lineage),
        splits=list(splits_of(posterior, config.family if config else None)),
        task_inputs=list(posterior.model.encoder.task_inputs),
        family=config.family.source if config else None,
        delta=config.certificate.delta if config else None,
        method=config.method_name if config else None,
        requirement=config.written().get("requirement") if config else None,
    )


def _shapes(ports: Any) -> dict[str, list[int | str]]:
    return {p.name: [d.dim_param or d.dim_value for d in p.type.tensor_type.shape.dim] for p in ports}


@checked
def play(
    run: str | Path,
    *,
    video: str | Path,
    task: Mapping[str, Any] | None = None,
    seed: int = 0,
    draw: int | Literal["mean"] = "mean",
    deterministic: bool = False,
    episode: int | None = None,
    phase: str | None = None,
) -> dict[str, Any]:
    """Record one episode. Returns what `epic play --json` prints.

    Args:
        run: A run folder, or with `episode` the folder of a saved certificate.
        video: The .mp4, .webm or .gif to write.
        task: Parameters by name. Those that vary and are left out take their nominal values.
        seed: Fixes the episode's randomness.
        draw: A seed or "mean": which set of weights.
        deterministic: Take the likeliest actions, not sampled ones.
        episode: Play this row of the certificate's episodes.csv again, with its controller, task and seed.
        phase: Which of family.phases to play. Parameters that `task` leaves out are then drawn.
    """
    require_extra("av", "video")
    choice = parse(_Choice, {"draw": draw, "seed": seed, "episode": episode})
    if choice.episode is None:
        settings = RunFolder(Path(run)).read_config().family
        family = load_family(settings) if phase is None else phase_of(load_whole(settings), phase)
        family.with_fixed(task or {})
        wanted = {
            "phase": phase,
            "values": dict(task or {}),
            "seed": choice.seed,
            "draw": choice.draw,
            "deterministic": deterministic,
        }
    elif task or seed or draw != "mean" or deterministic or phase:
        raise InputError("--episode fixes the task, the seed and the controller. Leave out the other flags.")
    else:
        Record(Path(run)).replay(choice.episode)
        wanted = {"episode": choice.episode}
    file = output_path(video, _VIDEO_KINDS)
    headless = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
    if sys.platform == "linux":
        headless["MUJOCO_GL"] = "osmesa"
    with TemporaryDirectory() as scratch:
        draft, answer = Path(scratch, file.name), Path(scratch, "answer.json")
        asked = json.dumps({"run": run, "video": draft, "answer": answer} | wanted, default=_plain)
        with start_python(
            ["-c", _RECORD],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=headless | os.environ,
            text=True,
            errors="replace",
        ) as process:
            try:
                complaints = process.communicate(asked)[1]
            finally:
                process.terminate()
                process.wait()
        if not answer.exists():
            cause = complaints.strip().rpartition("\n")[2] or describe_status(process.returncode)
            raise InputError(
                f"The renderer failed ({cause}). With no display, MuJoCo needs OSMesa "
                "(on Debian: apt-get install libosmesa6), or MUJOCO_GL=egl and a GPU."
            )
        reply = json.loads(answer.read_text(), parse_constant=str)
        if "error" in reply:
            raise InputError(reply["error"])
        write_output(file, draft.read_bytes())
    return {"video": str(file)} | reply


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
