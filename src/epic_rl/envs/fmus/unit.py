"""An FMU for co-simulation, through FMPy: its file, its variables and one running instance."""

import zipfile
from collections.abc import Iterable, Mapping
from contextlib import chdir
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import fmpy

from epic_rl import limits
from epic_rl.errors import InputError, describe, unknown

_REALS = ("Real", "Float32", "Float64")
_NOT_NUMBERS = ("String", "Binary", "Clock")
_PLATFORMS = {"2": fmpy.platform, "3": fmpy.platform_tuple}


@cache
def _unpacked(path: Path, version: str | None) -> TemporaryDirectory[str]:
    """Once for each version of the file. The folder lasts as long as this process, and so as its workers."""
    folder = TemporaryDirectory(prefix="epic-rl-fmu-")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > limits.FMU_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {limits.FMU_BYTES >> 30} GiB.")
            archive.extractall(folder.name)
    except zipfile.BadZipFile:
        raise InputError(f"{path} is not an FMU, or is damaged. Export it again.") from None
    return folder


@cache
def _description(folder: str) -> Any:
    return fmpy.read_model_description(folder, validate=False)  # tools often stray from the schema


@dataclass(frozen=True)
class Unit:
    name: str
    folder: str

    @classmethod
    def read(cls, path: Path, version: str | None) -> "Unit":
        """It runs none of the FMU's code."""
        unit = cls(path.name, _unpacked(path, version).name)
        try:
            description = unit.description
        except Exception as error:  # FMPy raises plain exceptions
            raise InputError(f"{path} has no sound modelDescription.xml: {describe(error)}.") from None
        platform = _PLATFORMS.get(description.fmiVersion[:1])
        if platform is None or description.coSimulation is None:
            raise InputError(f"{path} must be for co-simulation, in FMI 2 or 3. Export it again as that.")
        if not Path(unit.folder, "binaries", platform).is_dir():
            raise InputError(f"{path} has no binary for {platform}. Export it for this system.")
        return unit

    @property
    def description(self) -> Any:
        return _description(self.folder)

    def __reduce__(self) -> tuple[Any, ...]:
        return Unit, (self.name, self.folder)

    @cached_property
    def variables(self) -> dict[str, Any]:
        """Those that are one number."""
        return {
            each.name: each
            for each in self.description.modelVariables
            if each.type not in _NOT_NUMBERS and not each.dimensions
        }

    @cached_property
    def starts(self) -> dict[str, float]:
        """The variables that may be set before an episode, with their own start values."""
        return {
            name: _number(each, each.start)
            for name, each in self.variables.items()
            if each.start is not None and each.variability != "constant" and each.initial != "approx"
        }

    @property
    def step_size(self) -> float | None:
        stated = self.description.defaultExperiment and self.description.defaultExperiment.stepSize
        return float(stated) if stated else None

    def require_among(self, names: Iterable[str], known: Iterable[str], kind: str) -> None:
        for name in sorted(set(names).difference(known)):
            raise unknown(f"{kind} of {self.name}", name, list(known))


def _number(variable: Any, value: Any) -> float:
    if variable.type in _REALS:
        return float(value)
    return int({"true": 1, "false": 0}.get(value, value)) if isinstance(value, str) else round(value)


class Instance:
    """One episode's. An error status raises, and so does a request to stop."""

    def __init__(self, unit: Unit, starts: Mapping[str, float]) -> None:
        self._unit = unit
        self._is_fmi2 = unit.description.fmiVersion.startswith("2")
        with chdir(Path.cwd()):  # FMPy stays in the binary's folder if that does not load
            self._fmu = fmpy.instantiate_fmu(unit.folder, unit.description, "CoSimulation")
        try:
            self.set(starts)
            if self._is_fmi2:
                self._fmu.setupExperiment(startTime=0.0)
            self._fmu.enterInitializationMode()
            self._fmu.exitInitializationMode()
        except Exception:
            self.close()
            raise

    def _accessor(self, verb: str, variable: Any) -> Any:
        enumeration = "Integer" if self._is_fmi2 else "Int64"
        return getattr(self._fmu, verb + (enumeration if variable.type == "Enumeration" else variable.type))

    def set(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            variable = self._unit.variables[name]
            self._accessor("set", variable)([variable.valueReference], [_number(variable, value)])

    def get(self, names: Iterable[str]) -> dict[str, float]:
        variables = (self._unit.variables[name] for name in names)
        return {each.name: self._accessor("get", each)([each.valueReference])[0] for each in variables}

    def step(self, time: float, seconds: float) -> None:
        outcome = self._fmu.doStep(time, seconds)
        if not self._is_fmi2 and outcome[1]:
            raise RuntimeError(f"{self._unit.name} asked to stop the simulation")

    def close(self) -> None:
        self._fmu.freeInstance()
