"""Studies: their grids, their failures, and the same returns however they are run."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from cells import run_cells_in_this_process
from helpers import FIXTURES, REPEATABLE, contents, rows
from rigs import is_running, parent_of, until

import epic_rl
from benchmarks.loopback_cluster import free_port, one_node
from epic_rl.studies import local
from epic_rl.studies.plan import plan

# Each episode notes its process and its own file, then waits while the gate is shut.
MACHINE = """
import os, sys, time
from pathlib import Path
import gymnasium

def make(g):
    gate = Path(os.environ["TEST_GATE"])
    if sys.argv[0].endswith("cell.py"):
        with gate.with_suffix(".log").open("a") as log:
            print(os.getpid(), __file__, file=log)
        while gate.exists() and len(gate.with_suffix(".log").read_text().splitlines()) > 12:
            time.sleep(0.02)
    return gymnasium.make("Pendulum-v1", g=g * float(Path(__file__).with_name("scale.txt").read_text()))
"""
FAMILY = """
[family]
factory = "machine:make"
table = "fleet.csv"
horizon = 8
return_range = [-140, 0]
"""
STUDY = """
[study]
families = ["rig.toml"]
seeds = [0, 1]
[train]
tasks = 8
memory = 2
draws = 2
workers = 0
checkpoint_seconds = 0
[certificate]
tasks = 5
snapshots = []
[measures]
probes = 0
"""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """A study of the user's own factory and table, and its cells' files after an unbroken run."""
    folder = tmp_path_factory.mktemp("rig")
    files = {"machine.py": MACHINE, "scale.txt": "1.5", "fleet.csv": "g\n8\n9\n11\n", "rig.toml": FAMILY}
    for name, text in (files | {"study.toml": STUDY}).items():
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_GATE", str(folder / "gate"))
        patch.setattr("epic_rl.reports.figures.saved", lambda figure, kind: b"")
        run_cells_in_this_process(patch)
        assert epic_rl.study(folder / "study.toml", out=folder / "unbroken")["passed"]
    return folder


@pytest.fixture
def gate(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_GATE", str(tmp_path / "gate"))
    return tmp_path / "gate"


def held_at(gate, process):
    """The process of a cell that is in mid-life, and where its factory lies."""
    log = gate.with_suffix(".log")
    while not (log.exists() and log.read_text().count("\n") > 12):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    return log.read_text().splitlines()[12].split(maxsplit=1)


def assert_same_as_unbroken(folder, rig):
    assert rows(folder, "results.csv") == rows(rig / "unbroken", "results.csv")
    for cell in ("rig-epic-seed0", "rig-epic-seed1"):
        assert contents(Path(folder, cell), REPEATABLE) == contents(rig / "unbroken" / cell, REPEATABLE)


@pytest.mark.slow
def test_a_cell_is_the_run_that_train_gives(rig, gate):
    run = epic_rl.train(rig / "unbroken" / "rig-epic-seed1" / "config.toml")
    row = rows(rig / "unbroken", "results.csv")[1]
    assert (row["family"], row["method"], row["seed"], row["env_steps"]) == ("rig", "epic", "1", "128")
    assert float(row["heldout_return"]) == run["heldout_return"]


@pytest.mark.slow
def test_a_killed_study_goes_on_with_two_jobs_to_the_same_bits(epic, epic_process, rig, gate):
    gate.touch()
    process = epic_process("study", rig / "study.toml", "--out", "killed")
    cell, _ = held_at(gate, process)
    assert "Another process" in epic("study", rig / "study.toml", "--out", "killed").stderr
    process.kill()
    process.wait()
    until(lambda: not is_running(cell))
    assert 0 < len(rows("killed/rig-epic-seed0")) < 8
    done = epic_process("study", rig / "study.toml", "--out", "killed", "--jobs", 2)
    assert "2 of 2 cells to run, learning from at most 256 steps" in next(
        line for line in done.stderr if "cells" in line
    )
    gate.unlink()
    assert done.wait() == 0, done.stderr.read()
    assert_same_as_unbroken("killed", rig)
    assert "0 of 2 cells to run" in epic("study", rig / "study.toml", "--out", "killed").stderr


@pytest.fixture
def cluster(tmp_path, gate):
    with one_node(tmp_path, cores=1) as addresses:
        yield addresses


@pytest.mark.slow
def test_on_ray_the_files_travel_and_a_lost_workers_cell_is_run_again(epic_process, rig, gate, cluster):
    def factories():
        return {Path(line.split()[1]) for line in gate.with_suffix(".log").read_text().splitlines()}

    member_address, client_address = cluster
    shutil.copytree(rig / "unbroken", "far")
    shutil.rmtree("far/rig-epic-seed0")
    gate.touch()
    process = epic_process("study", rig / "study.toml", "--out", "far", "--ray", client_address)
    cell, _ = held_at(gate, process)
    os.kill(parent_of(parent_of(cell)), signal.SIGKILL)  # Ray's worker, above the cell's keeper
    until(lambda: not is_running(cell))
    gate.unlink()
    assert process.wait() == 0, process.stderr.read()
    assert len(factories()) == 2

    shutil.rmtree("far/rig-epic-seed1")
    process = epic_process("study", rig / "study.toml", "--out", "far", "--ray", member_address)
    assert process.wait() == 0, process.stderr.read()
    assert len(factories()) == 3
    assert not any(factory.is_relative_to(rig) for factory in factories())
    assert_same_as_unbroken("far", rig)


@pytest.mark.parametrize(("fault", "tries"), [("memory", 4), ("worker", 4), ("signal", 4), ("release", 1)])
@pytest.mark.slow
def test_on_ray_a_lost_cell_is_retried_three_times_and_never_by_ray(rig, gate, monkeypatch, fault, tries):
    from ray import exceptions

    from epic_rl.studies import cluster

    error = {
        "memory": exceptions.OutOfMemoryError("low on memory"),
        "worker": exceptions.WorkerCrashedError(),
        "signal": exceptions.RayTaskError("cell", "", cluster._KilledError("killed")),
        "release": exceptions.RayTaskError("cell", "", epic_rl.InputError("another release")),
    }[fault]
    sent = []

    def options(num_cpus, max_retries):
        assert max_retries == 0  # with any other number, kills for memory are retried without limit
        return SimpleNamespace(remote=lambda **arguments: sent.append(arguments) or len(sent))

    def get(task):
        assert task < 10
        raise error

    ray = SimpleNamespace(exceptions=exceptions, cluster_resources=dict, get=get)
    ray.remote, ray.wait = lambda _: SimpleNamespace(options=options), lambda tasks, timeout: (tasks, [])
    monkeypatch.setattr(cluster, "ray", ray)
    cell = plan(rig / "study.toml")[0]
    assert list(cluster.run_cells([cell], Path(), {cell.name: {}})) == [cell]
    assert (len(sent), Path(cell.name, "failure.txt").exists()) == (tries, True)


@pytest.mark.parametrize("deaths", [0, 2, 5])
def test_a_client_connects_again_when_rays_server_for_it_dies(monkeypatch, caplog, deaths):
    from epic_rl.processes import ray_connection as cluster

    events = []

    def init(address, **options):
        events.append("init")
        if events.count("init") <= deaths:
            raise ConnectionAbortedError("Initialization failure from server:\nIts server failed.\n")

    monkeypatch.setattr(cluster, "ray", SimpleNamespace(init=init, shutdown=lambda: events.append("end")))
    if deaths < 5:
        with cluster.connected("auto"):
            assert events == ["init", "end"] * deaths + ["init"]
        assert caplog.text.count("GRPC_ENABLE_FORK_SUPPORT=0") == deaths
    else:
        with pytest.raises(epic_rl.InputError, match=r"Its server failed.*FORK"), cluster.connected("auto"):
            pass


def test_a_cell_that_exits_0_before_its_end_has_failed(monkeypatch):
    monkeypatch.setattr(local, "start_python", lambda *_, **__: subprocess.Popen(["true"]))
    local.Job(Path(), workers=0, scorings={}).finish()
    assert "exit status 0" in Path("failure.txt").read_text()


@pytest.mark.parametrize("name", ["results.csv", "report.html", "figures", "rig-epic-seed1"])
def test_a_study_refuses_a_folder_where_it_would_overwrite_a_file(rig, gate, name):
    Path(name).write_text("my own work")
    with pytest.raises(epic_rl.InputError, match=name):
        epic_rl.study(rig / "study.toml", out=".")
    assert contents(".") == {name: b"my own work"}


@pytest.mark.parametrize("address", ["127.0.0.1:{}", "ray://127.0.0.1:{}", "{}"])
@pytest.mark.slow
def test_an_unreachable_cluster_exits_2(epic, rig, gate, address):
    done = epic("study", rig / "study.toml", "--out", "far", "--ray", address.format(free_port()))
    assert (done.returncode, Path("far").exists()) == (2, False)
    assert "ray start --head" in done.stderr


@pytest.mark.slow
def test_a_failed_cell_is_recorded_and_the_rest_go_on(epic, toy_family, monkeypatch):
    run_cells_in_this_process(monkeypatch)
    names = [toy_family("Faulty", "[family.parameters]\nload = 1", 9).name, toy_family("Echo").name]
    Path(names[0]).rename("=<b>.toml")
    head = f'["=<b>.toml", "{names[1]}"]\nseeds = [0]\nadapt_steps = 10\nadapt_tasks = 2'
    Path("study.toml").write_text(STUDY.replace('["rig.toml"]\nseeds = [0, 1]', head))
    done = epic("study", "study.toml", "--out", "out", "--json")
    assert (done.returncode, done.json["cells_left"]) == (1, 1)
    failed, fine = rows("out", "results.csv")
    assert (failed["family"], failed["status"], fine["status"]) == ("'=<b>", "failed", "finished")
    assert "gearbox" in failed["error"]
    assert 0 <= float(fine["adapted_lower"]) <= float(fine["adapted_return"]) <= 1
    assert "gearbox" in Path("out/report.html").read_text()


@pytest.mark.slow
def test_a_finished_study_can_be_scored_by_its_likeliest_actions(epic, toy_family, monkeypatch):
    run_cells_in_this_process(monkeypatch)
    head = f'["{toy_family("Toy", horizon=97).name}"]\nseeds = [0]\nmethods = ["multitask"]'
    for more in ("", "\nalso_deterministic = true"):
        Path("study.toml").write_text(STUDY.replace('["rig.toml"]\nseeds = [0, 1]', head + more))
        assert epic("study", "study.toml", "--out", "out").returncode == 0
        (row,) = rows("out", "results.csv")
        assert bool(row["deterministic_return"]) == bool(more)
    # It sees nothing, so its likeliest action is always the one that pays.
    assert float(row["heldout_return"]) < float(row["deterministic_return"]) == 97
    assert "With the likeliest actions" in Path("out/report.html").read_text()
    epic_rl.resume(Path("out", row["run"]), tasks=10)
    assert not Path("out", row["run"], "deterministic.json").exists()


@pytest.mark.slow
def test_another_study_or_another_table_is_refused(epic, rig, gate):
    shutil.copytree(rig, "moved")
    before = contents("moved/unbroken")
    assert epic("study", "moved/study.toml", "--out", "moved/unbroken", "--dry-run").stdout.startswith(
        "0 of 2"
    )
    for name, text in (("study.toml", STUDY.replace("tasks = 8", "tasks = 9")), ("fleet.csv", "g\n8\n")):
        Path("moved", name).write_text(text)
        done = epic("study", "moved/study.toml", "--out", "moved/unbroken")
        assert (done.returncode, "holds a different study" in done.stderr) == (2, True)
        shutil.copy(rig / name, "moved")
    assert contents("moved/unbroken") == before


def test_a_sweep_skips_the_methods_that_lack_its_setting():
    Path("study.toml").write_text(
        '[study]\nfamilies = ["cartpole-gmm"]\nmethods = ["EPIC", "multitask", "ewc"]\nseeds = [4]\n'
        '[study.sweep]\nlearner.prior_weight = [0, 1]\n"train.memory" = [2, 3]\n'
        '[train]\ntasks = 6\n[[when]]\nmethods = ["ewc"]\ntrain.tasks = 3\n'
    )
    found = [(c.config.train, dict(c.config.learner).get("prior_weight")) for c in plan("study.toml")]
    assert [(train.method, train.tasks, train.memory, weight) for train, weight in found] == [
        *(("epic", 6, memory, weight) for weight in (0, 1) for memory in (2, 3)),
        *(("multitask", 6, memory, None) for memory in (2, 3)),
        ("ewc", 3, 1, None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('methods = ["epic", "ewcc"]', "Did you mean 'ewc'"),
        ("seeds = [1, 1]", "twice"),
        ("seeds = []", "study.seeds cannot be"),
        ("seed = [1]", "Did you mean 'study.seeds'"),
        ("sweep.train.memory = [5, 0]", "train.memory cannot be 0"),
        ("sweep.train.memory = 5", "must be like"),
        ("sweep.learner.columns = [1, 2]", "not a setting of epic"),
        (f"seeds = {list(range(200))}\nsweep.train.tasks = {list(range(1, 200))}", "the limit is"),
        ("[train]\nseed = 3", "study.seeds"),
        ('methods = ["epic", "ewc"]\n[learner]\nclip = 0.1', "runs of ewc on cartpole-gmm"),
        ('[[when]]\nmethods = ["ewc"]', "when.methods"),
        ('[when]\nmethods = ["epic"]', "two brackets"),
    ],
    ids=lambda value: value[:30],
)
def test_a_study_file_is_checked_whole_first(epic, text, message):
    Path("study.toml").write_text(f'[study]\nfamilies = ["cartpole-gmm"]\n{text}')
    done = epic("study", "study.toml", "--out", "out")
    assert (done.returncode, Path("out").exists()) == (2, False)
    assert message in done.stderr


@pytest.mark.parametrize("size", ["", "-small"])
@pytest.mark.parametrize("figure", [1, 2, 3, 4])
def test_the_papers_figures_are_sound_studies(figure, size):
    cells = plan(f"figure-{figure}{size}")
    assert {"epic", "epicg", "multitask"} <= {cell.config.train.method for cell in cells}
    assert len({cell.name for cell in cells}) == len(cells)
    if (figure, size) == (1, ""):
        assert {cell.most_steps for cell in cells} == {10_000_000}


def test_a_built_in_study_that_an_earlier_release_began_keeps_its_grid():
    shutil.copytree(FIXTURES / "format-1" / "figure-2", "old")
    assert epic_rl.study("figure-2", out="old", dry_run=True)["cells"] == 120
    assert epic_rl.study("figure-2", out="new", dry_run=True)["cells"] == 150
    with pytest.raises(epic_rl.InputError, match="a different study"):
        epic_rl.study("figure-3", out="old", dry_run=True)


@pytest.mark.slow
def test_a_stored_study_still_opens(monkeypatch):
    run_cells_in_this_process(monkeypatch)
    shutil.copytree(FIXTURES / "format-1" / "study", "old")
    done = epic_rl.study("old/study.toml", out="old/out")
    (old,), (new,) = (rows(out, "results.csv") for out in (FIXTURES / "format-1/study/out", "old/out"))
    assert done["passed"]
    assert old.items() <= new.items()
