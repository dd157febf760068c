"""The page of a saved certificate, for a reviewer to read and sign."""

import shlex
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.reports import figures
from epic_rl.reports.page import MOST_PARAMETERS, rendered
from epic_rl.storage.folder import REPORT, library_versions
from epic_rl.storage.records import Episodes, Record, Replay, stored_certificate

_WORST_EPISODES = 8
_MAPPED_PARAMETERS = 3


def recorded(
    record: Record,
    result: dict[str, Any],
    evidence: Evidence,
    claims: Claims,
    episodes: Episodes,
    replay: Replay | None,
    inputs: Mapping[str, bytes],
) -> dict[str, Any]:
    """Writes the record with its page, and returns the result with its place."""
    stored = stored_certificate(result, evidence, claims, replay)
    returns = evidence.returns
    failed = evidence.failed(claims)
    varying = {name: values for name, values in episodes.parameters.items() if len(set(map(str, values))) > 1}
    shown = dict(list(varying.items())[:MOST_PARAMETERS])
    mapped = _most_telling(varying, returns, failed)
    worst = np.lexsort((np.nan_to_num(returns, nan=-np.inf), ~failed))[:_WORST_EPISODES].tolist()
    page = rendered(
        "record.html",
        result=stored,
        failures=claims.failures,
        versions=library_versions(),
        histogram=figures.return_histogram(returns, failed),
        parameters={
            name: figures.return_by_parameter(name, values, returns, failed) for name, values in shown.items()
        },
        maps={
            " and ".join(dict(pair)): figures.parameter_map(dict(pair), returns, failed)
            for pair in combinations(mapped, 2)
        },
        worst=[
            {name: values[row] for name, values in episodes.figures.items()}
            | {"task": {name: values[row] for name, values in shown.items()}}
            for row in worst
        ],
        folder=shlex.quote(str(record.path)),
    )
    record.write(stored, episodes, files={**inputs, REPORT: page})
    return result | {"record": str(record.path)}


def _most_telling(
    parameters: dict[str, Any], returns: np.ndarray, failed: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """The numeric parameters that go most with failing, or with a low return where none or all fail."""
    outcome = 1.0 * failed if 0 < failed.sum() < len(failed) else np.argsort(np.argsort(returns))
    numeric = [
        (name, np.array(values, float))
        for name, values in parameters.items()
        if all(isinstance(value, int | float) and np.isfinite(value) for value in values)
    ]
    return sorted(numeric, key=lambda each: -abs(np.corrcoef(each[1], outcome)[0, 1]))[:_MAPPED_PARAMETERS]
