"""The command line: its JSON, its summaries and its refusals."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import tomli_w
from helpers import BRIEF, as_flags, contents
from hypothesis import given
from hypothesis import strategies as st

import epic_rl
from epic_rl.config.layers import parse_pairs
from epic_rl.config.resolution import resolve


def test_json_is_one_object_with_the_promised_keys(epic):
    trained = epic("train", "cartpole-uniform", "--tasks", 30, *as_flags(BRIEF), "--json")
    assert trained.json.keys() >= {
        "run",
        "tasks",
        "env_steps",
        "evaluation_steps",
        "seconds",
        "heldout_return",
    }
    assert list(trained.json["certificates"]) == ["heldout", "lifetime", "pac_bayes"]
    assert "lifetime mean ≥" in trained.stderr
    run = trained.json["run"]
    assert contents(run).keys() >= {"config.toml", "tasks.csv", "policy.safetensors", "report.html"}
    assert epic("evaluate", run, "--tasks", 3, "--json").json.keys() >= {"mean_return", "tasks"}
    assert epic("certify", run, "--fail-below", 9, "--json").json["certificates"]["failure"]["upper"] > 0
    assert epic("families", "--json").json["families"][0].keys() >= {"name", "horizon", "parameters"}


@pytest.mark.slow
def test_summaries_are_in_words(epic, cartpole_run):
    assert "hopper-gravity" in epic("families").stdout
    assert "Mean return on 5 new tasks" in epic("evaluate", cartpole_run["run"], "--tasks", 5).stdout
    summary = epic("resume", cartpole_run["run"]).stdout
    for words in ("Held-out return", "With 95% confidence", "forward transfer", "report.html"):
        assert words in summary


@pytest.mark.learns
@pytest.mark.slow
def test_evaluate_holds_a_parameter_fixed(epic, cartpole_run):
    heavy = epic("evaluate", cartpole_run["run"], "--task", "cart_mass=500", "--tasks", 20, "--json")
    assert heavy.json["mean_return"] < 100
    assert "Did you mean 'cart_mass'" in epic("evaluate", cartpole_run["run"], "--task", "cartmass=1").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train cartpole-unifrom", "Did you mean 'cartpole-uniform'"),
        ("train missing.toml", "no file missing.toml"),
        ("train cartpole-uniform --method epigc", "Did you mean 'epic"),
        ("train cartpole-uniform --preset papr", "Did you mean 'paper'"),
        ("train cartpole-uniform --set train.taks=3", "Did you mean 'train.tasks'"),
        ("train cartpole-uniform --set trian.tasks=3", "Did you mean 'train'"),
        ("train cartpole-uniform --set tasks=3", "needs its section"),
        ("train cartpole-uniform --set train.tasks", "name=value"),
        ("train cartpole-uniform --set train.tasks=true", "train.tasks"),
        ("train cartpole-uniform --set learner.learning_rate=nan", "learner.learning_rate"),
        ("train cartpole-uniform --set family.reward=far", "family.reward"),
        ("train cartpole-uniform --set family.return_range=[5,1]", "range"),
        ("train cartpole-uniform --set family.parameters.cart_mass={normal=[1,1]}", "impossible"),
        ("train cartpole-uniform --set policy.task_inputs=['mass']", "policy.task_inputs"),
        ("train cartpole-uniform --set adapt.steps=5", "epicg-sac"),
        (
            "train cartpole-uniform --method epicg --set learner.clip=0.1",
            "a setting of epic and multitask, not of epicg",
        ),
        ("train hopper-gravity --set family.reward=distance", "CartPole"),
        ("train cartpole-uniform --tasks 0", "train.tasks"),
        ("train cartpole-uniform --seed -1", "train.seed"),
        ("train cartpole-uniform --tasks 99999999999", "10000000"),
        ("train cartpole-uniform --horizon 9999999", "family.horizon"),
        ("train cartpole-uniform --memory 9000 --draws 9000", "too large"),
        ("train cartpole-uniform --set policy.hidden=[8000,8000]", "weights"),
        ("train cartpole-uniform --set learner.critic_hidden=[8000,8000]", "weights"),
        ("train cartpole-uniform --init nowhere", "nowhere"),
        ("resume nowhere", "nowhere"),
        ("evaluate nowhere", "nowhere"),
        ("certify nowhere", "nowhere"),
        ("certify", "--returns"),
        ("certify --returns x.csv", "--range"),
    ],
)
def test_a_mistake_exits_2_with_one_message_and_changes_nothing(epic, arguments, message):
    done = epic(*arguments.split())
    assert (done.returncode, done.stdout, list(Path().iterdir())) == (2, "", [])
    assert message in done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.slow
def test_out_never_overwrites(epic, cartpole_run):
    before = contents(cartpole_run["run"])
    done = epic("train", "cartpole-gmm", "--out", cartpole_run["run"])
    assert (done.returncode, contents(cartpole_run["run"])) == (2, before)
    assert "already holds a run" in done.stderr
    Path("file").touch()
    assert [epic("train", "cartpole-gmm", "--out", out).returncode for out in ("file", "file/run")] == [2, 2]


def test_a_file_from_windows_and_flags_combine():
    text = "[family]\nbase = 'hopper-gravity'\n[family.parameters]\nleg_scale = 0.8\n"
    text += "[train]\ntasks = 7\nseed = 1\nmethod = 'EPICG'\n"
    Path("family.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    config = resolve("family.toml", {"train.seed": 2, "family.horizon": 100})[0]
    assert (config.train.tasks, config.train.seed, config.family.return_range) == (7, 2, (-10, 450))
    assert config.family.parameters.keys() == {"gravity_scale", "leg_scale"}
    assert config.train.method == "epicg"


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "epic_rl", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "mujoco", "matplotlib", "scipy"}


@given(
    st.integers()
    | st.floats(allow_nan=False)
    | st.booleans()
    | st.text()
    | st.lists(st.integers(), max_size=3)
)
@pytest.mark.slow
def test_set_reads_any_toml_value(value):
    assert parse_pairs([tomli_w.dumps({"name": value})], "--set") == {"name": value}


@given(st.sampled_from(["train.tasks", "train.seed", "certificate.tasks"]), st.integers(1, 10**6))
def test_a_valid_set_gives_its_value(name, value):
    config, _ = resolve("cartpole-uniform", parse_pairs([f" {name} = {value}"], "--set"))
    section, key = name.split(".")
    assert config.written()[section][key] == value


@given(
    st.sampled_from(["train.tasks", "policy.hidden", "family.horizon", "learner.clip", "train.tensorboard"]),
    st.sampled_from(["many", "-3", "[-1]", "{a=1}", "1979-05-27", "nan", "1e400", "[1"]),
)
def test_an_invalid_set_is_refused_by_its_name(name, text):
    with pytest.raises(epic_rl.InputError, match=name):
        resolve("cartpole-uniform", parse_pairs([f"{name}={text}"], "--set"))


@given(
    st.sampled_from(["train", "family", "policy", "learner", "family.parameters", "x"]),
    st.sampled_from(
        ["tasks", "method", "preset", "base", "hidden", "parameters", "table", "init", "", "a.b"]
    ),
    st.text(max_size=6) | st.sampled_from(["1", "[1]", "{a=1}", "1979-05-27", "nan", "1e400"]),
)
def test_no_set_crashes(section, key, text):
    with suppress(epic_rl.InputError):
        resolve("cartpole-uniform", parse_pairs([f"{section}.{key}={text}"], "--set"))
