"""Whatever a user types or stores, a parser gives a result or an InputError."""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import FIXTURES, SEEDS, trainer_of
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import epic_rl
from epic_rl.config.layers import parse_pairs
from epic_rl.config.resolution import resolve
from epic_rl.files.archive import encode, read_archive
from epic_rl.methods import METHODS

RUN = FIXTURES / "format-1" / "run"
LITERALS = st.sampled_from(
    [
        *[
            "0",
            "1",
            "-1",
            "2.5",
            "1e400",
            "1e-400",
            "nan",
            "inf",
            "true",
            "x",
            "2026-01-01",
            "12:00:00",
            "99999999999999999999999",
        ],
        *['""', '"\\u0000"', "[]", "[0]", "[[1]]", '["a"]', "[2, 1]", "[1, 2]", "{}", "{a = 1}", "[", "'"],
    ]
)
JSON = st.sampled_from([None, True, -1, 0, 1.5, 10**30, "", "x", [], [[]], [0], [-1], ["x"], {}, {"a": 1}])


def settings_of(method):
    sections = resolve("cartpole-uniform", {"train.method": method})[0].sections
    return [f"{name}.{key}" for name, section in sections.items() for key, _ in section]


@pytest.mark.parametrize("method", ["epic", "epicg-sac", "lpg-ftw", "continual-dreamer"])
@settings(max_examples=150)
@given(data=st.data(), text=LITERALS)
def test_any_value_of_any_setting(method, data, text):
    key = data.draw(st.sampled_from([*settings_of(method), "train.preset", "family.parameters.goal"]))
    with suppress(epic_rl.InputError):
        trainer = trainer_of(
            "cartpole-uniform", {"train.method": method} | parse_pairs([f"{key}={text}"], "--set")
        )
        assert trainer.config.train.method in METHODS


@given(st.lists(st.sampled_from(["train", "family", "parameters", "tasks", *".=[]{}\"' 1\n\0é"]), max_size=8))
def test_any_text_after_set(words):
    with suppress(epic_rl.InputError):
        assert resolve("cartpole-uniform", parse_pairs(["".join(words)], "--set"))[0].train.tasks >= 1


@given(name=st.sampled_from(["goal", "cart_mass", "Goal", "a.b"]), text=LITERALS)
@pytest.mark.slow
def test_any_value_after_task(cartpole_run, name, text):
    with suppress(epic_rl.InputError):
        task = parse_pairs([f"{name}={text}"], "--task")
        assert 0 <= epic_rl.evaluate(cartpole_run["run"], tasks=1, task=task)["mean_return"] <= 200


@given(st.lists(st.sampled_from(["goal", "cart_mass", "nan", *'1.,;"-e\n\t\0 é']), max_size=20).map("".join))
def test_any_text_as_a_table(text):
    with tempfile.TemporaryDirectory() as folder, suppress(epic_rl.InputError):
        Path(folder, "fleet.csv").write_text(text)
        trainer = trainer_of("cartpole-uniform", {"family.table": f"{folder}/fleet.csv"})
        assert set(trainer.family.stream.task(SEEDS, 0).parameters) <= {"goal", "cart_mass"}


def with_one_change(data, value):
    """A copy of some JSON, with one part at any depth replaced or left out."""
    if not (isinstance(value, dict | list) and value and data.draw(st.integers(0, 3))):
        return data.draw(JSON)
    changed = value.copy()
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if data.draw(st.integers(0, 4)):
        changed[key] = with_one_change(data, value[key])
    else:
        del changed[key]
    return changed


@settings(max_examples=300)
@given(st.data())
def test_any_description_of_a_policy(data):
    """The checksum is right, as it would be in a file that another program wrote."""
    arrays, description = read_archive(RUN / "policy.safetensors")
    with tempfile.TemporaryDirectory() as folder, suppress(epic_rl.InputError):
        Path(folder, "policy.safetensors").write_bytes(encode(arrays, with_one_change(data, description)))
        assert isinstance(epic_rl.load(folder).sample(0), epic_rl.Policy)


@pytest.mark.parametrize(("kind", "times"), [("I32", 1), ("BF16", 2), ("F8_E4M3", 4)])
def test_the_same_bytes_as_another_type_of_number_are_refused(kind, times):
    stored = (RUN / "policy.safetensors").read_bytes()
    end = 8 + int.from_bytes(stored[:8], "little")
    header = json.loads(stored[8:end])
    header["mean"] |= {"dtype": kind, "shape": [times * header["mean"]["shape"][0]]}
    changed = json.dumps(header).encode()
    Path("policy.safetensors").write_bytes(len(changed).to_bytes(8, "little") + changed + stored[end:])
    with pytest.raises(epic_rl.InputError, match="damaged"):
        epic_rl.load(".")


def test_a_policy_past_the_limit_is_refused_unread():
    with Path("policy.safetensors").open("wb") as file:
        file.truncate(17 * 2**30)
    with pytest.raises(epic_rl.InputError, match="larger than the limit"):
        epic_rl.load(".")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return Path(epic_rl.resume(shutil.copytree(RUN, tmp_path_factory.mktemp("fuzz") / "run"))["run"])


@settings(max_examples=15, phases=[Phase.generate])  # shrinking would take minutes
@given(data=st.data())
@pytest.mark.slow
def test_any_damage_to_a_run_folder(finished, data):
    with tempfile.TemporaryDirectory() as folder:
        run = shutil.copytree(finished, Path(folder, "run"))
        path = data.draw(st.sampled_from(sorted(p for p in run.glob("[!.]*") if p.stat().st_size)))
        old = path.read_bytes()
        if path.suffix == ".json":
            path.write_text(json.dumps(with_one_change(data, json.loads(old))))
        else:
            start = int(data.draw(st.floats(0, 1)) * len(old))
            rest = old[start + 1 :] if data.draw(st.booleans()) else b""
            path.write_bytes(old[:start] + data.draw(st.sampled_from([b"", b"\xff", b"\n", b'"'])) + rest)
        with suppress(epic_rl.InputError):
            assert epic_rl.resume(run)["tasks"] == 16
        with suppress(epic_rl.InputError):
            assert epic_rl.report(run, out=Path(folder, "report.html"))["runs"] == 1
