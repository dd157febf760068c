"""Calibrating a family on real machines' logs, into a folder."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from epic_rl.api.arguments import checked
from epic_rl.calibration.findings import fleet_family, result_of
from epic_rl.calibration.fitting import calibrated
from epic_rl.calibration.fleet_logs import FleetLogs
from epic_rl.calibration.unknowns import Unknowns
from epic_rl.config.resolution import FamilySource, resolve
from epic_rl.config.settings import Config
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.loading import load_family
from epic_rl.errors import InputError
from epic_rl.files.drafts import write_together
from epic_rl.progress import OnProgress
from epic_rl.rollouts.simulators import usable_cores
from epic_rl.storage.folder import REPORT, json_bytes
from epic_rl.storage.logs import csv_bytes
from epic_rl.storage.records import FAMILY, Record

MACHINES = "machines.csv"
CALIBRATION = "calibration.json"

_NUMBERS_ON_LINES = re.compile(r"\[\n((?: +[-+.e\d]+,\n)+) *\]")  # as tomli_w writes a list

Logs = str | Path | Sequence[str | Path]


@checked
def calibrate(
    family: FamilySource,
    *,
    logs: Logs,
    out: str | Path,
    test: Logs | None = None,
    settings: Mapping[str, Any] | None = None,
    on_progress: OnProgress = None,
) -> dict[str, Any]:
    """Fit a family to step logs, and write their fleet's. Returns what `epic calibrate --json` prints.

    Args:
        family: As for `train`. What it draws at random is fitted, from that first guess.
        logs: One or more CSV or Parquet files, with a row for each step.
        out: A new folder for family.toml, machines.csv and report.html.
        test: Other logs of the same machines, to score on. By default, part of each log is held out.
        settings: Any settings by their dotted names, as with `--set`.
        on_progress: Called with a `Progress` as the work goes on.
    """
    started = time.perf_counter()
    fitted_files, test_files = _paths(logs, "logs"), [] if test is None else _paths(test, "test")
    _require_distinct([*fitted_files, *test_files])
    config, _ = resolve(family, settings or {})
    guessed = load_family(config.family)
    unknowns = Unknowns.of(guessed, config.logs.per_episode)
    if not (unknowns.numbers or unknowns.choices or unknowns.per_episode):
        raise InputError(
            "The family draws nothing that logs could show. Give each uncertain parameter a range."
        )
    folder = Path(out)
    with Record(folder).reserved():
        fleet = FleetLogs.read(fitted_files, config.logs, *guessed.any_spaces())
        tests = FleetLogs.read(test_files, config.logs, *guessed.any_spaces()) if test_files else None
        workers = usable_cores() if config.train.workers is None else config.train.workers
        calibration = calibrated(guessed, unknowns, fleet, tests, workers, on_progress)
        result = result_of(calibration, fleet, tests)
        written = _family_text(config, fleet_family(guessed, calibration))

        from epic_rl.reports.calibration import calibration_page  # Matplotlib is slow to import

        files = {
            MACHINES: _machines_table(result["machines"]),
            REPORT: calibration_page(guessed.name, result, calibration, written),
            CALIBRATION: json_bytes(result),
            FAMILY: written.encode(),
        }
        write_together(folder, files)
    return {
        "folder": str(folder),
        "family": str(folder / FAMILY),
        "seconds": time.perf_counter() - started,
    } | result


def _paths(given: Logs, name: str) -> list[Path]:
    files = [given] if isinstance(given, str | os.PathLike) else given
    if not (
        isinstance(files, Sequence) and files and all(isinstance(each, str | os.PathLike) for each in files)
    ):
        raise InputError(f"{name} must be a file's path, or a list of one or more.")
    return list(map(Path, files))


def _require_distinct(files: Sequence[Path]) -> None:
    resolved = [file.resolve() for file in files]
    for file, place in zip(files, resolved, strict=True):
        if resolved.count(place) > 1:
            raise InputError(f"{file} is given twice, and its steps would count twice. Give it once.")


def _family_text(config: Config, family: FamilySettings) -> str:
    """With what the user wrote in the other sections. Its paths are whole, so it trains from any folder."""
    sections = {"family": family.model_dump(exclude_defaults=True)}
    for name, values in config.written().items():
        asked = {key: value for key, value in values.items() if f"{name}.{key}" in config.asked}
        if asked and name != "family":
            sections[name] = asked
    try:
        text = tomli_w.dumps(sections)
    except TypeError as error:
        raise InputError(
            f"A setting cannot be stored as TOML: {error}. Use numbers, text and lists."
        ) from None
    return _NUMBERS_ON_LINES.sub(lambda found: f"[{', '.join(found[1].replace(',', ' ').split())}]", text)


def _machines_table(machines: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> bytes:
    names = list(next(iter(machines.values())))
    ends = {"estimate": "", "lower": ".lower", "upper": ".upper"}
    header = ["machine", *(name + suffix for name in names for suffix in ends.values())]
    rows = (
        [machine, *(own[name][end] for name in names for end in ends)] for machine, own in machines.items()
    )
    return csv_bytes([header, *rows])
