"""Generated input. What is valid gives a known value, and what is not gives an error that names its place."""

import json
import re
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES, IN_PROCESS, SUPPORT, contents
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import epic_rl
from epic_rl.config.layers import parse_pairs, read_toml
from epic_rl.config.resolution import resolve
from epic_rl.envs.tasks.table import read_table
from epic_rl.files.archive import encode, read_archive
from epic_rl.storage.returns_file import read_returns

RUN = FIXTURES / "format-1" / "run"
METHODS = ["epic", "epicg-sac", "lpg-ftw", "continual-dreamer"]
OPEN_SHARES = st.floats(0, 1, exclude_min=True, exclude_max=True)
NOT_NUMBERS = st.sampled_from(["nan", "-inf", "1e400", "x", "12:00:00", "[[1]]", "{a = 1}"])
# For each setting: the values that the manual allows, and some that it does not.
RANGES = {
    "train.tasks": (st.integers(1, 10**7), st.integers(max_value=0) | st.integers(10**7 + 1) | st.just(2.5)),
    "train.seed": (st.integers(0, 2**63 - 1), st.integers(max_value=-1) | st.integers(2**63)),
    "train.tensorboard": (st.booleans(), st.integers(2)),
    "certificate.delta": (OPEN_SHARES, st.floats(1, 1e9) | st.floats(-1e9, 0) | st.booleans()),
    "policy.hidden": (st.lists(st.integers(1, 64), max_size=3), st.lists(st.integers(-9, 0), min_size=1)),
}
SPACES = st.sampled_from(["", " ", "\t"])

in_any_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def refused(*words):
    """An InputError with each of the words in its message."""
    return pytest.raises(epic_rl.InputError, match="".join(f"(?=.*{re.escape(word)})" for word in words))


def settings_after(*pairs):
    """Every setting's value by its dotted name, as JSON would hold it."""
    config = resolve("cartpole-uniform", parse_pairs(pairs, "--set"))[0]
    sections = {name: section.model_dump(mode="json") for name, section in config.sections.items()}
    return {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}


@cache
def defaults_of(method):
    return settings_after(f"train.method={method}")


@given(data=st.data(), key=st.sampled_from(list(RANGES)), before=SPACES, after=SPACES)
def test_a_setting_takes_any_value_in_its_range_and_no_other(data, key, before, after):
    valid, invalid = map(data.draw, RANGES[key])
    assert settings_after(f"{before}{key}{before}={after}{json.dumps(valid)}{after}")[key] == valid
    with refused(key):
        settings_after(f"{key}={json.dumps(invalid)}")


@pytest.mark.parametrize("method", METHODS)
def test_every_number_takes_its_own_default(method):
    numbers = {key: value for key, value in defaults_of(method).items() if type(value) in (int, float)}
    # Some methods refuse a setting of the policy that they have no use for.
    pairs = [f"{key}={value}" for key, value in numbers.items() if not key.startswith("policy.")]
    assert settings_after(f"train.method={method}", *pairs) == defaults_of(method)


@settings(max_examples=200)
@given(data=st.data(), method=st.sampled_from(METHODS), text=NOT_NUMBERS)
def test_every_number_refuses_what_is_no_finite_number(data, method, text):
    keys = [key for key, value in defaults_of(method).items() if type(value) in (int, float)]
    key = data.draw(st.sampled_from(keys))
    with refused(key):
        settings_after(f"train.method={method}", f"{key}={text}")


@given(data=st.data(), key=st.sampled_from(list(RANGES)), stray=st.sampled_from("qé'[\0"))
def test_a_mistyped_setting_is_named_with_the_right_one(data, key, stray):
    position = data.draw(st.integers(key.index(".") + 1, len(key)))
    mistyped = key[:position] + stray + key[position:]
    with refused(repr(mistyped), f"Did you mean {key!r}"):
        settings_after(f"{mistyped}=1")


@pytest.mark.parametrize(
    "pair", ["train.tasks", "train.tasks=", "=5", "policy.hidden=[1,", "family.parameters={"]
)
def test_a_malformed_pair_is_quoted(pair):
    with refused("--set", pair.partition("=")[0]):
        settings_after(pair)


def test_a_no_break_space_in_a_file_of_settings_is_named():
    Path("family.toml").write_text("[train]\ntasks =\u00a05\n", "utf-8")
    with refused("line 2", "no-break"):
        read_toml(Path("family.toml"))


@pytest.fixture(scope="module")
def paying_run(tmp_path_factory):
    """Its return is its task's parameter `pays`."""
    family = {"factory": "toys:Constant", "search_path": str(SUPPORT), "horizon": 1, "return_range": [0, 1]}
    options = IN_PROCESS | {"policy.hidden": [2], "measures.probes": 0}
    out = tmp_path_factory.mktemp("fuzz") / "run"
    return Path(epic_rl.train({"family": family}, tasks=5, settings=options, out=out)["run"])


@settings(max_examples=15)
@given(pays=st.floats(-1000, 1000), spelling=st.sampled_from(["{!r}", "{:.17e}", "{:+.20f}"]))
@pytest.mark.slow
def test_a_value_after_task_reaches_the_environment(paying_run, pays, spelling):
    task = parse_pairs([f"pays={spelling.format(pays)}"], "--task")
    assert epic_rl.evaluate(paying_run, tasks=1, task=task)["mean_return"] == pytest.approx(pays, abs=1e-9)


@given(
    pair=st.tuples(st.sampled_from(["goal", "cart_mass"]), NOT_NUMBERS)
    | st.tuples(st.just("cart_mass"), st.floats(-9, 0))
    | st.tuples(st.sampled_from(["gaol", "a.b"]), st.just(1))
)
@pytest.mark.slow
def test_a_bad_value_after_task_is_refused_by_name(cartpole_run, pair):
    name, value = pair
    with refused(name):
        epic_rl.evaluate(cartpole_run["run"], tasks=1, task=parse_pairs([f"{name}={value}"], "--task"))


@st.composite
def sheets(draw):
    """Two columns of numbers, a function that saves them as some spreadsheet would, and their first row."""
    number = st.floats(-1e6, 1e6)
    rows = draw(st.lists(st.tuples(number, number), min_size=1, max_size=6))
    separator = draw(st.sampled_from(",;\t|"))
    mark = draw(st.sampled_from(".,"))
    is_quoted = draw(st.booleans()) or mark == separator
    titles = draw(st.sampled_from([[], ["Trial of 3 May"], ['The "new" rig', ""]]))
    newline = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))

    def save(names, changes):
        table = [[f"{value:.17e}".replace(".", mark) for value in row] for row in rows]
        for (row, column), cell in changes.items():
            table[row][column] = cell
        lines = [
            separator.join(f'"{cell}"' if is_quoted else cell for cell in row)
            for row in [["Prüfling", *names], *([f"p{index}", *row] for index, row in enumerate(table))]
        ]
        Path("sheet.csv").write_bytes(newline.join(["# no summary rows", *titles, *lines]).encode(encoding))
        return Path("sheet.csv")

    first_row = len(titles) + 3
    return np.array(rows), save, first_row


def as_table(path):
    columns = read_table(path, {"area": 1.0, "leak": 1.0}, False, ["Prüfling"]).columns
    return [columns["area"], columns["leak"]]


def as_returns(path):
    returns = read_returns(path, "area", old="leak")
    return [returns.values.tolist(), returns.old.tolist()]


@pytest.mark.parametrize("read", [as_table, as_returns])
@in_any_folder
@given(data=st.data(), sheet=sheets(), bad=st.sampled_from(["", "nan", "1e999", "5 kg", "1-2", "--1", "é"]))
def test_a_sheet_gives_its_numbers_and_a_bad_cell_is_named(read, data, sheet, bad):
    values, save, first_row = sheet
    names = ["Area", "LEAK"]
    assert read(save(names, changes={})) == values.T.tolist()
    row = data.draw(st.integers(0, len(values) - 1))
    column = data.draw(st.integers(0, 1))
    with refused(f"row {first_row + row}, column {names[column]!r}"):
        read(save(names, changes={(row, column): bad}))


def save_policy(changes):
    """The checksum is right, as it would be in a file that another program wrote."""
    arrays, description = read_archive(RUN / "policy.safetensors")
    for (section, key), value in changes.items():
        description[section][key] = value
    Path("policy.safetensors").write_bytes(encode(arrays, description))


@in_any_folder
@given(low=st.integers(-99, 99), width=st.integers(1, 99))
def test_a_policy_acts_within_the_bounds_that_its_file_describes(low, width):
    observation = np.array([0.6, 0.8, 1.0], np.float32)

    def action():
        return epic_rl.load(".").mean().act(observation, deterministic=True).item()

    save_policy({})
    share = (action() + 2) / 4
    save_policy({("action_space", "low"): [low], ("action_space", "high"): [low + width]})
    assert action() == pytest.approx(low + share * width, abs=1e-4)


@in_any_folder
@given(data=st.data(), value=st.sampled_from([-1, "x", [[]], {"a": 1}]))
def test_a_bad_description_of_a_policy_names_the_setting_or_the_file(data, value):
    description = read_archive(RUN / "policy.safetensors")[1]
    section = data.draw(st.sampled_from(["policy", "observation_space", "action_space"]))
    key = data.draw(st.sampled_from(sorted(description[section])))
    save_policy({(section, key): value})
    with refused(key if section == "policy" else "policy.safetensors"):
        epic_rl.load(".")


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


def damaged_copy(run, name, share):
    """At that share of the way through the file, a log is cut short, and any other has a bit flipped."""
    shutil.rmtree("run", ignore_errors=True)
    path = shutil.copytree(run, Path("run")) / name
    content = bytearray(path.read_bytes())
    position = int(share * (len(content) - 1))
    content[position] ^= 0x80
    if path.suffix == ".csv":
        del content[position:]
    path.write_bytes(content)
    return path.parent


@pytest.mark.parametrize("name", ["config.toml", "origin.json", "result.json", "tasks.csv", "blocks.csv"])
@settings(in_any_folder, max_examples=4, phases=[Phase.generate])
@given(share=st.floats(0, 1))
@pytest.mark.slow
def test_damage_that_cannot_be_mended_names_the_file(paying_run, name, share):
    with refused(name):
        epic_rl.resume(damaged_copy(paying_run, name, share))


@pytest.mark.parametrize(
    "name", ["policy.safetensors", "checkpoint.safetensors", "checkpoint.previous.safetensors", "report.html"]
)
@settings(in_any_folder, max_examples=2, phases=[Phase.generate])  # shrinking would take minutes
@given(share=st.floats(0, 1))
@pytest.mark.slow
def test_other_damage_leaves_the_same_policy_and_tasks(paying_run, name, share):
    run = damaged_copy(paying_run, name, share)
    assert epic_rl.resume(run)["tasks"] == 5
    assert epic_rl.report(run, out="comparison.html")["runs"] == 1
    assert contents(run, ["policy.safetensors", "tasks.csv"]) == contents(
        paying_run, ["policy.safetensors", "tasks.csv"]
    )
