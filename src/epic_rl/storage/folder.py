"""A run folder: its creation, its lock, and the settings and result that it holds."""

import json
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout
from pydantic import BaseModel

from epic_rl.config.layers import read_layer
from epic_rl.config.resolution import FamilySource, parsed, resolve
from epic_rl.config.settings import Config
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.model_files import files_of_model
from epic_rl.envs.tasks.table import STORED_TABLE
from epic_rl.errors import InputError
from epic_rl.files.archive import FORMAT, damage_reported, encode, read_description, write_atomically
from epic_rl.files.drafts import discard_draft, half_written, remove, write_together
from epic_rl.files.policy_file import POLICY, pack_posterior
from epic_rl.methods import METHODS, package_of, plug_ins
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.schema import Layer, parse
from epic_rl.storage import logs
from epic_rl.storage.replay_files import REPLAY
from epic_rl.storage.result_file import ADAPTED, DETERMINISTIC
from epic_rl.user_code.imports import holds

CONFIG = "config.toml"
RESULT = "result.json"
REPORT = "report.html"
VERSIONS = "versions.json"
CHECKPOINT = "checkpoint.safetensors"
PREVIOUS_CHECKPOINT = "checkpoint.previous.safetensors"
LOCK = ".lock"
_ORIGIN = "origin.json"
_MODEL = "family-model"
_INIT = "init.safetensors"
_OUTCOME = (RESULT, REPORT, ADAPTED, DETERMINISTIC, logs.HELDOUT)
# Every name that a run may write or delete.
RUN_FILES = (
    CONFIG,
    VERSIONS,
    CHECKPOINT,
    PREVIOUS_CHECKPOINT,
    POLICY,
    STORED_TABLE,
    REPLAY,
    _ORIGIN,
    _INIT,
    _MODEL,
    *logs.TRAINING_LOGS,
    *_OUTCOME,
)
_LIBRARIES = ("epic-rl", "jax", "jaxlib", "optax", "numpy", "scipy", "gymnasium", "mujoco")


def library_versions(method: str | None = None) -> dict[str, str]:
    return (
        {"python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES}
        | (package_of(method) if method else {})
    )


@dataclass(frozen=True)
class RunFolder:
    path: Path
    config_name: str = CONFIG

    @classmethod
    def at(cls, out: str | Path | None, name: str) -> "RunFolder":
        """`out`, or else a new folder in runs/ that is called after `name`."""
        if out is not None:
            return cls(Path(out))
        candidates = (Path("runs", f"{name}-{number}" if number > 1 else name) for number in count(1))
        return cls(next(path for path in candidates if not path.exists()))

    def require_room_for_a_run(self) -> None:
        if not self._holds_false_start():
            self.require_unused()

    def _holds_false_start(self) -> bool:
        """Whether a run stopped here before it had learned anything, as one with a wrong setting does."""
        if not (self.path / CHECKPOINT).is_file() or any(
            os.path.lexists(self.path / name) for name in _OUTCOME
        ):
            return False
        log_sizes = read_description(self.path / CHECKPOINT).get("log_sizes")
        return log_sizes is not None and not any(log_sizes.values())

    def _clear_false_start(self) -> None:
        """The checkpoint goes last, since it is what shows that the others may go."""
        for name in sorted(RUN_FILES, key=lambda name: name == CHECKPOINT):
            remove(self.path / name)

    def require_unused(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Choose a folder for --out.")
        leftovers = half_written(self.path)
        taken = [name for name in RUN_FILES if os.path.lexists(self.path / name) and name not in leftovers]
        if CONFIG in taken and VERSIONS in taken:
            raise InputError(
                f"{self.path} already holds a run. "
                f"Choose another --out, or continue that run with: epic resume {self.path}"
            )
        if taken:
            raise InputError(
                f"{self.path} already holds {taken[0]}, which a run would overwrite. Choose another --out."
            )

    def holds_unfinished(self, config: Config, inherited: WeightPosterior | None) -> bool:
        """Whether a run began here with just these settings and inputs, and stopped short of its report."""
        if not (self.path / CONFIG).is_file() or (self.path / REPORT).exists() or self._holds_false_start():
            return False
        inputs = self.input_files(config, inherited)
        return all(_holds(self.path / name, inputs[name]) for name in inputs.keys() - {VERSIONS, _ORIGIN})

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            held = FileLock(self.path / LOCK).acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another process is working in {self.path}. Wait for it to end.") from None
        with held:
            yield

    @contextmanager
    def created(self, config: Config, inherited: WeightPosterior | None) -> Iterator[None]:
        """Holds the lock. The folder becomes a run with all its inputs, or stays unused."""
        inputs = self.input_files(config, inherited)
        self.path.mkdir(parents=True, exist_ok=True)
        with self.locked():
            discard_draft(self.path)
            if self._holds_false_start():
                self._clear_false_start()
            self.require_unused()
            write_together(self.path, inputs)
            yield

    def input_files(self, config: Config, inherited: WeightPosterior | None) -> dict[str, bytes]:
        """By name, with the settings last. They are copies, so that editing an original changes nothing."""
        files = {name: file.read_bytes() for name, file in _model_copies(config).items()}
        if config.family.table:
            files[STORED_TABLE] = Path(config.family.table).read_bytes()
        if inherited:
            files[_INIT] = encode(*pack_posterior(inherited))
        if search_path := config.family.search_path:
            relative = os.path.relpath(search_path, self.path.resolve())
            files[_ORIGIN] = json_bytes({"search_path": search_path, "from_run": relative})
        files[VERSIONS] = json_bytes(library_versions(config.train.method))
        files[self.config_name] = _config_bytes(config, self.path)
        return files

    def write_config(self, config: Config) -> None:
        write_atomically(self.path / self.config_name, _config_bytes(config, self.path))

    def read_config(self) -> Config:
        file = self.path / self.config_name
        remedy = "Give the folder that epic train wrote."
        if not self.path.is_dir():
            raise InputError(f"{self.path} is not a folder. {remedy}")
        if not file.is_file():
            raise InputError(f"{self.path} holds no {self.config_name}, so it is not a run. {remedy}")
        layer, complete = read_layer(file)
        if not complete:
            raise InputError(f"{file} has no format number: it is damaged, or was not written by a run.")
        if method := layer.get("train", {}).get("method"):
            self._require_method(str(method))
        return parsed(self._following_move(layer))

    def _require_method(self, method: str) -> None:
        if method in METHODS or method in plug_ins():
            return
        for package, release in (self.read_json(VERSIONS) or {}).items():
            if package not in ("python", *_LIBRARIES):
                raise InputError(
                    f"{self.path} was trained by the method {method}, from the package {package} {release}. "
                    "Install that. Its policy.safetensors can be loaded and certified without."
                )

    def _following_move(self, layer: Layer) -> Layer:
        """A run that was copied together with its environment's code uses that copy."""
        family = layer["family"]
        origin = self.read_json(_ORIGIN) or {}
        if "search_path" in family and family["search_path"] == origin.get("search_path"):
            beside = os.path.normpath(self.path.resolve() / str(origin.get("from_run")))
            if any(holds(beside, module) for module in parse(FamilySettings, family, "family.").modules):
                family["search_path"] = beside
        return layer

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self.path / name, json_bytes(content))

    def read_json(self, name: str, shape: type[BaseModel] | None = None) -> dict[str, Any] | None:
        if not (self.path / name).exists():
            return None
        with damage_reported(self.path / name):
            content = dict(json.loads((self.path / name).read_bytes()))
            if shape:
                shape.model_validate(content)
            return content


def config_of(family: FamilySource) -> Config:
    """A run folder stands for its own family."""
    is_run = isinstance(family, str | Path) and (Path(family) / CONFIG).exists()
    return RunFolder(Path(str(family))).read_config() if is_run else resolve(family, {})[0]


def json_bytes(content: dict[str, Any]) -> bytes:
    return json.dumps(content, indent=2, allow_nan=False).encode()


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def _model_copies(config: Config) -> dict[str, Path]:
    """The model's own file and then its assets, by their places in the folder, which keep their layout."""
    if not config.family.model:
        return {}
    files = files_of_model(config.family.model)
    root = os.path.commonpath([file.parent for file in files])
    return {f"{_MODEL}/{file.relative_to(root).as_posix()}": file for file in files}


def _config_bytes(config: Config, folder: Path) -> bytes:
    written = config.written()
    if model := config.family.model:
        if Path(model).is_relative_to(folder.resolve() / _MODEL):  # it is the run's own copy already
            written["family"]["model"] = Path(model).relative_to(folder.resolve()).as_posix()
        else:
            written["family"]["model"] = next(iter(_model_copies(config)))
    if config.family.table:
        written["family"]["table"] = STORED_TABLE
    if config.train.init:
        written["train"]["init"] = _INIT
    try:
        return tomli_w.dumps({"format": FORMAT} | written).encode()
    except (TypeError, UnicodeError) as error:
        raise InputError(
            f"A setting cannot be stored as TOML: {error}. Use numbers, text and lists."
        ) from None
