"""Step logs as people save them, and as `evaluate --log` writes them."""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ovens import HEADER, Oven, family, rows_of, saved
from pyarrow import parquet

import epic_rl
from epic_rl import limits
from epic_rl.config.settings import LogSettings
from epic_rl.step_logs import tables
from epic_rl.step_logs.episodes import StepLog
from epic_rl.step_logs.gaps import Clock

ROWS = rows_of([(2.0, 0.2), (1.0, 0.1)], steps=12)
COLUMNS = HEADER[3:]


def read(path, **settings):
    episodes = StepLog(Path(path), LogSettings(**settings), COLUMNS).episodes(COLUMNS, finds_labels=True)
    return sorted((each.name, each.table(COLUMNS).tolist(), each.gaps) for each in episodes)


def text_of(rows, separator=","):
    return "\n".join(separator.join(map(str, row)) for row in rows)


def dated(row):
    return [*row[:2], datetime(2030, 12, 31, 23, 59, 50) + timedelta(seconds=row[2]), *row[3:]]


SAVINGS = {
    "semicolons and decimal commas": text_of([HEADER, *ROWS], ";").replace(".", ","),
    "a title, capitals and empty rows": "Ovens, week 7\n\n"
    + text_of([HEADER, *ROWS]).upper().replace("\n", "\n\n"),
    "machines interleaved": text_of([HEADER, *sorted(ROWS, key=lambda row: row[1:3])]),
    "newest first": text_of([HEADER, *ROWS[::-1]]),
    "shuffled": text_of([HEADER, *(ROWS[at] for at in np.random.default_rng(0).permutation(len(ROWS)))]),
    "dates": text_of([HEADER, *map(dated, ROWS)]),
    "two spellings of a machine": text_of([HEADER, *ROWS]).replace("oven-1", "Oven 01", 5),
    "further columns": text_of([["note", *HEADER], *(["fine", *row] for row in ROWS)], "\t"),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_log_as_people_save_it_gives_the_clean_files_episodes(saving, monkeypatch):
    clean = read(saved(ROWS))
    assert [np.shape(table) for _, table, _ in clean] == [(12, 2)] * 4
    monkeypatch.setattr(tables, "_PART_ROWS", 7)
    Path("other.csv").write_text(SAVINGS[saving], encoding="utf-16")
    assert read("other.csv") == clean


def test_parquet_gives_the_same_and_a_column_of_lists_is_several():
    columns = dict(zip(HEADER, zip(*map(dated, ROWS), strict=True), strict=True))
    columns["action"] = [[each, 0.0] for each in columns.pop("action_0")]
    columns |= {"site": [1] * len(ROWS), "picture": [b"\xff"] * len(ROWS)}
    parquet.write_table(pyarrow.table(columns), "log.parquet")
    assert read("log.parquet") == read(saved(ROWS))
    Path("text.parquet").write_text("no")
    with pytest.raises(epic_rl.InputError, match="cannot be read as Parquet"):
        read("text.parquet")


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (ROWS, {"episode": ""}, "row 14: 'seconds' does not rise within the episode"),
        ([*ROWS[:3], ROWS[2], *ROWS[3:]], {}, "row 5 repeats another row"),
        ([*ROWS, ["", 0, 30.0, 1.0, 0.5]], {}, "row 50, column 'machine': the cell is empty"),
        ([*ROWS, ["Mean", "", "", 1.0, 0.5]], {}, "row 50, column 'seconds': the cell is empty"),
        (
            [*ROWS, ["oven-1", 1, 24.0, "hot", 0.5]],
            {},
            "row 50, column 'observation_0': 'hot' is not a number",
        ),
        ([["a", 0, "31/12/2030 10:00", 1.0, 0.5]], {}, "is not a time"),
        (ROWS, {"machine": "serial"}, "Unknown column 'serial'"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_place(rows, settings, message):
    with pytest.raises(epic_rl.InputError, match=message):
        read(saved(rows), **settings)


def test_one_decimal_mark_serves_every_part_of_a_file(monkeypatch):
    monkeypatch.setattr(tables, "_PART_ROWS", 2)
    Path("log.csv").write_text("observation_0;action_0\n1,5;1\n2,5;0\n1.250;1\n3.5;0\n")
    with pytest.raises(epic_rl.InputError, match="another decimal mark"):
        read("log.csv")


def test_a_log_past_the_limit_is_refused(monkeypatch):
    assert limits.LOG_ROWS >= 10_000_000
    monkeypatch.setattr(limits, "LOG_ROWS", 47)
    with pytest.raises(epic_rl.InputError, match="more rows than the limit of 47"):
        read(saved(ROWS))


@given(
    period=st.floats(1e-3, 1e3),
    jitter=st.floats(0, 0.25),
    lost=st.lists(
        st.tuples(st.integers(1, 9), st.integers(1, 30)), max_size=3, unique_by=lambda each: each[0]
    ),
    seed=st.integers(0, 99),
)
def test_jitter_is_no_gap_and_a_single_lost_row_is_one(period, jitter, lost, seed):
    steps = np.arange(200)
    for tenth, rows in lost:
        steps[20 * tenth :] += rows
    times = 1e6 + period * (steps + np.random.default_rng(seed).uniform(-jitter, jitter, 200))
    found = Clock.of([times]).gaps(times)
    gaps = [20 * tenth for tenth, _ in lost]
    assert set(gaps) <= set(found)
    assert all(any(abs(row - gap) < 3 for gap in gaps) for row in found)


def test_a_clock_that_ticks_more_slowly_than_the_rows_still_shows_a_gap():
    times = np.floor(np.delete(np.arange(300), range(100, 135)) / 10)
    assert Clock.of([times]).gaps(times) == [100]


def test_evaluate_logs_what_the_environment_saw_and_certify_reads_it_back():
    guess = family(logs={"observations": ["temperature"], "machine": "serial"})
    guess["family"]["parameters"] = {"power": {"uniform": [1.0, 3.0]}}
    guess["requirement"] = {"failure_at_most": 0.5, "fail_cost_above": 0}
    result = epic_rl.evaluate(
        lambda seen: [0.5 + 0.05 * seen[0] % 0.5], family=guess, tasks=6, episodes=2, log="log.csv"
    )
    rows = list(csv.DictReader(Path("log.csv").read_text().splitlines()))
    assert (len(rows), result["tasks"]) == (480, 6)
    temperature, action = (
        np.array([row[name] for row in rows], float).reshape(6, 2, 40) for name in ("temperature", "action_0")
    )
    powers = (temperature[..., 1:] - (1 - Oven().loss) * temperature[..., :-1]) / action[..., :-1]
    assert np.ptp(powers, axis=(1, 2)).max() < 1e-4 < np.ptp(powers)
    assert not np.array_equal(temperature[:, 0, 0], temperature[:, 1, 0])

    certified = epic_rl.certify_returns("log.csv", family=guess)
    costs = np.array([row["cost"] for row in rows], float).reshape(12, 40)
    assert (certified["tasks"], certified["mean_return"]) == (6, result["mean_return"])
    assert 0 < certified["certificates"]["failure"]["failures"] == costs.any(axis=1).sum() < 12
    with pytest.raises(epic_rl.InputError, match="never overwritten"):
        epic_rl.evaluate(lambda seen: [0.5], family=guess, log="log.csv")
    with pytest.raises(epic_rl.InputError, match="with --family"):
        epic_rl.certify_returns("log.csv", (0, 40))
