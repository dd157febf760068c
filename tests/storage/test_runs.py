"""The run folder: repeating, resuming, budgets, damage and stored formats."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    BRIEF,
    FIXTURES,
    IN_PROCESS,
    REPEATABLE,
    as_flags,
    column,
    contents,
    interrupted,
    rows,
    wait_for_tasks,
)
from safetensors.numpy import load_file

import epic_rl
from epic_rl.storage.folder import RUN_FILES, RunFolder

EVERY_BLOCK = BRIEF | {"train.checkpoint_seconds": 0}


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_bits(epic, epic_process):
    command = ["train", "cartpole-uniform", "--tasks", 1000, *as_flags(EVERY_BLOCK), "--out"]
    assert epic(*command, "unbroken").returncode == 0
    process = epic_process(*command, "killed")
    wait_for_tasks(process, "killed", 820)  # past the snapshot
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert not Path("killed/result.json").exists()
    assert epic("resume", "killed").returncode == 0
    assert contents("killed", REPEATABLE) == contents("unbroken", REPEATABLE)


def train_and_copy(family, at, copies, **options):
    """Trains into "unbroken", and leaves each copy as a kill after `at` tasks would have left it."""

    def copy(progress):
        if (progress.stage, progress.done) == ("Training", at):
            for name in copies:
                shutil.copytree("unbroken", name)

    epic_rl.train(family, out="unbroken", on_progress=copy, **options)


@pytest.mark.parametrize(
    ("family", "options", "settings"),
    [
        ("hopper-gravity", {"tasks": 40, "horizon": 20, "preset": "certified"}, {"policy.hidden": [8]}),
        ("cartpole-uniform", {"tasks": 25, "memory": 5, "method": "epicg-sac"}, {"adapt.steps": 30}),
    ],
    ids=["mujoco", "epicg-sac"],
)
@pytest.mark.slow
def test_a_run_caught_in_mid_life_resumes_to_the_same_bits(family, options, settings):
    train_and_copy(family, at=15, copies=["killed"], settings=EVERY_BLOCK | settings, **options)
    epic_rl.resume("killed")
    assert contents("killed", REPEATABLE) == contents("unbroken", REPEATABLE)


@pytest.mark.slow
def test_ctrl_c_says_how_to_resume_and_a_second_process_is_refused(epic, epic_process):
    process = epic_process("train", "cartpole-uniform", "--tasks", 100_000, "--out", "run")
    wait_for_tasks(process, "run", 50)
    assert "Another process" in epic("resume", "run").stderr
    process.send_signal(signal.SIGINT)
    out, err = process.communicate()
    assert (process.returncode, out) == (130, "")
    assert "epic resume run" in err
    assert "Traceback" not in err
    assert epic_rl.evaluate("run", tasks=5)["tasks"] == 5


@pytest.mark.slow
def test_config_toml_repeats_the_run(toy_family):
    first = epic_rl.train(toy_family("Echo"), tasks=10, settings=IN_PROCESS)["run"]
    epic_rl.train(toy_family("Echo"), tasks=12, seed=3, init=first, out="second", settings=IN_PROCESS)
    shutil.rmtree(first)
    epic_rl.train("second/config.toml", out="third")
    assert contents("second", [*REPEATABLE, "config.toml"]) == contents("third", [*REPEATABLE, "config.toml"])


@pytest.mark.learns
@pytest.mark.slow
def test_init_starts_from_the_earlier_policy(cartpole_run):
    run = epic_rl.train("cartpole-gmm", tasks=25, init=cartpole_run["run"], settings=BRIEF)["run"]
    assert column(run, "return").mean() > 195
    for family, settings, message in (
        ("hopper-gravity", {}, "observation_space"),
        ("cartpole-gmm", {"policy.hidden": [8]}, "policy.hidden"),
    ):
        with pytest.raises(epic_rl.InputError, match=message):
            epic_rl.train(family, init=cartpole_run["run"], settings=settings)


@pytest.mark.slow
def test_steps_are_counted_and_the_last_block_may_be_partial(toy_family):
    family = toy_family("Constant", horizon=3)
    result = epic_rl.train(family, tasks=7, memory=5, draws=2, settings=IN_PROCESS | {"measures.probes": 0})
    assert column(result["run"], "env_steps").tolist() == [6 * task for task in range(1, 8)]
    assert (result["env_steps"], result["evaluation_steps"]) == (42, 30)
    assert [row["tasks"] for row in rows(result["run"], "blocks.csv")] == ["5", "7"]


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"train.steps": 20}, [6, 12, 18, 20]),
        ({"train.steps": 1}, [1]),
        ({"train.task_steps": 20}, [20, 40, 60, 80, 100]),
        ({"train.task_steps": 20, "train.task_updates": 1000}, [20, 40, 60, 80, 100]),
        ({"train.task_steps": 20, "train.steps": 50}, [20, 40, 50]),
        ({"train.method": "epicg-sac", "adapt.steps": 4, "train.steps": 27}, [10, 20, 27]),
    ],
)
@pytest.mark.slow
def test_budgets_are_met_exactly(toy_family, settings, steps):
    result = epic_rl.train(
        toy_family("Constant", horizon=3), tasks=5, draws=2, settings=IN_PROCESS | settings
    )
    assert column(result["run"], "env_steps").tolist() == steps
    assert set(column(result["run"], "return")) == {3}


def test_resume_extends_a_life_and_leaves_a_finished_one_alone(toy_family):
    first = epic_rl.train(toy_family("Echo"), tasks=7, out="run", settings=IN_PROCESS)
    before = contents("run")
    assert epic_rl.resume("run")["certificates"] == first["certificates"]
    with pytest.raises(epic_rl.InputError, match="shortened"):
        epic_rl.resume("run", tasks=3)
    assert contents("run") == before
    assert epic_rl.resume("run", tasks=13)["tasks"] == 13
    assert Path("run/tasks.csv").read_bytes().startswith(before["tasks.csv"])
    assert column("run", "task").tolist() == list(range(13))


@pytest.mark.slow
def test_a_torn_checkpoint_falls_back_on_the_one_before(toy_family, caplog):
    train_and_copy(toy_family("Echo"), at=15, copies=["torn"], tasks=30, settings=IN_PROCESS | EVERY_BLOCK)
    checkpoint = Path("torn/checkpoint.safetensors")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-1] + b"?")
    epic_rl.resume("torn")
    assert "checkpoint before it" in caplog.text
    assert contents("torn", REPEATABLE) == contents("unbroken", REPEATABLE)


@pytest.mark.slow
def test_a_damaged_newest_replay_file_falls_back_on_the_checkpoint_before(caplog):
    settings = IN_PROCESS | EVERY_BLOCK | {"measures.probes": 0, "learner.warm_steps": 0}
    settings |= {"policy.hidden": [2], "policy.encoder_hidden": [2], "learner.critic_hidden": [2]}
    options = {"method": "epic-adaptive", "tasks": 8, "memory": 2, "horizon": 5, "settings": settings}
    train_and_copy("cartpole-uniform", at=4, copies=["sound", "cut", "lost", "older"], **options)
    older, newest = sorted(path.name for path in Path("sound/replay").iterdir())
    Path("cut/replay", newest).write_bytes(Path("sound/replay", newest).read_bytes()[:-9])
    Path("lost/replay", newest).unlink()
    Path("older/replay", older).write_bytes(b"")

    with pytest.raises(epic_rl.InputError, match=f"{older} is damaged"):
        epic_rl.resume("older")
    for fallbacks, copy in enumerate(["sound", "cut", "lost"]):
        epic_rl.resume(copy)
        assert contents(copy, REPEATABLE) == contents("unbroken", REPEATABLE)
        assert caplog.text.count("checkpoint before it") == fallbacks


@pytest.mark.parametrize("name", ["origin.json", "adapted.json", "tasks.csv", "config.toml"])
@pytest.mark.parametrize("is_link", [False, True])
def test_train_refuses_a_folder_where_it_would_overwrite_a_file(name, is_link):
    if is_link:
        Path(name).symlink_to("on-another-disk")
    else:
        Path(name).write_text("my own work")
    with pytest.raises(epic_rl.InputError, match=f"{name}, which a run would overwrite"):
        epic_rl.train("cartpole-uniform", out=".")
    assert [path.name for path in Path().iterdir()] == [name]


def test_a_run_writes_only_the_names_that_it_checks_and_leaves_other_files_alone(toy_family):
    Path("run").mkdir()
    Path("run/notes.txt").write_text("my own work")
    epic_rl.train(toy_family("Echo"), tasks=5, out="run", settings=IN_PROCESS)
    assert contents("run").keys() - {*RUN_FILES, ".lock"} == {"notes.txt"}


def test_the_same_command_finishes_an_interrupted_run_and_another_is_refused(toy_family):
    family = toy_family("Echo")
    options = {"tasks": 10, "settings": IN_PROCESS | EVERY_BLOCK}
    train_and_copy(family, at=5, copies=["killed"], **options)
    before = contents("killed")
    with pytest.raises(epic_rl.InputError, match="epic resume killed"):
        epic_rl.train(family, out="killed", seed=1, **options)
    assert contents("killed") == before
    epic_rl.train(family, out="killed", **options)
    assert contents("killed", REPEATABLE) == contents("unbroken", REPEATABLE)
    with pytest.raises(epic_rl.InputError, match="already holds a run"):
        epic_rl.train(family, out="killed", **options)


def test_a_run_that_failed_before_learning_gives_way_to_the_mended_one(toy_family):
    options = {"tasks": 5, "settings": IN_PROCESS, "out": "run"}
    with pytest.raises(epic_rl.EpisodeError):
        epic_rl.train(toy_family("Faulty", "[family.parameters]\nload = 1", horizon=9), **options)
    Path("run/notes.txt").write_text("my own work")
    assert epic_rl.train(toy_family("Echo"), **options)["tasks"] == 5
    assert Path("run/notes.txt").read_text() == "my own work"


def test_an_interrupted_creation_leaves_the_folder_unused(toy_family, monkeypatch):
    def move(source, target):
        if target.name == "config.toml":
            shutil.copytree("run", "killed")
            raise KeyboardInterrupt
        source.replace(target)

    with monkeypatch.context() as patch:
        patch.setattr("epic_rl.files.drafts.rename_durably", move)
        with pytest.raises(KeyboardInterrupt):
            epic_rl.train(toy_family("Echo"), out="run")
    assert Path("killed/versions.json").exists()
    for out in ("run", "killed"):
        assert epic_rl.train(toy_family("Echo"), tasks=5, settings=IN_PROCESS, out=out)["tasks"] == 5


def test_a_run_stopped_before_its_first_checkpoint_resumes(toy_family):
    epic_rl.train(toy_family("Echo"), tasks=5, out="unbroken", settings=IN_PROCESS)
    Path("early").mkdir()
    shutil.copy("unbroken/config.toml", "early")
    epic_rl.resume("early")
    assert contents("early", REPEATABLE) == contents("unbroken", REPEATABLE)


@pytest.mark.parametrize(
    ("pattern", "damage", "command", "message"),
    [
        ("checkpoint*", lambda old: old[:100], "resume", "damaged"),
        ("checkpoint*", None, "resume", "missing"),
        ("tasks.csv", lambda old: old[:20], "resume", "cut short"),
        ("config.toml", lambda old: old.replace(b"seed = 0", b"seed = 1"), "resume", "train.seed"),
        ("config.toml", lambda old: old.replace(b"format = 1", b"format = 99"), "resume", "Upgrade"),
        ("config.toml", lambda old: b"[[[", "evaluate", "not valid TOML"),
        ("config.toml", None, "certify", "not a run"),
        ("policy.safetensors", lambda old: old[:-4] + b"\0\0\0?", "certify", "checksum"),
        ("policy.safetensors", lambda old: b"", "evaluate", "damaged"),
    ],
)
def test_a_damaged_run_exits_2_and_stays_as_it_is(epic, toy_family, pattern, damage, command, message):
    interrupted(toy_family("Echo"), 5, tasks=20, out="run", settings=IN_PROCESS)
    for path in Path("run").glob(pattern):
        path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    before = contents("run")
    done = epic(command, "run")
    assert (done.returncode, contents("run")) == (2, before)
    assert message in done.stderr


@pytest.mark.slow
def test_a_non_finite_update_stops_and_keeps_the_last_good_checkpoint(epic, toy_family):
    family = toy_family("Constant", "[family.parameters]\npays = { switch = [1, 1e38], at = [5] }", horizon=9)
    done = epic("train", family, "--tasks", 10, *as_flags(IN_PROCESS), "--out", "run")
    assert done.returncode == 2
    assert "not finite, on returns as large as 9e+38" in done.stderr
    checkpoint = load_file("run/checkpoint.safetensors")
    assert checkpoint["counts"][0] == 5
    learned = [array for name, array in checkpoint.items() if not name.startswith("phases/")]  # NaN: to come
    assert all(np.isfinite(array).all() for array in learned)


def test_a_run_holds_only_text_and_safetensors(cartpole_run):
    for name, content in contents(cartpole_run["run"]).items():
        assert (
            load_file(Path(cartpole_run["run"], name))
            if name.endswith("safetensors")
            else content.decode() is not None
        )
    assert RunFolder(Path(cartpole_run["run"])).read_json("versions.json")["jax"]


@pytest.mark.slow
def test_format_1_still_opens():
    shutil.copytree(FIXTURES / "format-1", "old")
    expected = json.loads(Path("old/expected.json").read_text())
    for name in ("run", "adapted", "agent.safetensors"):
        policy = epic_rl.load(Path("old", name)).mean()
        actions = [policy.act(seen, reward=-1.0, deterministic=True) for seen in expected["observations"]]
        np.testing.assert_allclose(actions, expected[name], atol=1e-5)
    stored = Path("old/run/tasks.csv").read_bytes()
    result = epic_rl.resume("old/run")
    assert (result["tasks"], result["certificates"]["pac_bayes"]["snapshot"]) == (16, 4)
    assert Path("old/run/tasks.csv").read_bytes().startswith(stored)
    assert epic_rl.resume("old/adapted")["env_steps"] == 20
    assert epic_rl.Lifelong.load("old/agent.safetensors").tasks == 3
