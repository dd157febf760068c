"""However a run stops, nothing is left behind and the message names the cause."""

import json
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import mujoco
import numpy as np
import pytest
import rigs
from helpers import IN_PROCESS, SEEDS, as_flags, policies_of, untrained
from rigs import Rig, is_running, noted, parent_of, until

import epic_rl
from epic_rl.envs.builtin import BODY_PARTS
from epic_rl.envs.robots.builtin import HalfCheetah
from epic_rl.envs.robots.env import built_in
from epic_rl.envs.tasks import EpisodeSpec, Task
from epic_rl.files.archive import write_atomically
from epic_rl.rollouts import workers
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator
from epic_rl.rollouts.rollout import play_marking_faults, play_unbroken

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are watched through /proc")


def simulator(count=1, step_timeout=600):
    local = GymnasiumSimulator(lambda task: closing(Rig(**task.parameters)), 1)
    return closing(workers.WorkerSimulator.of(local, count, step_timeout))


def play(pool, *faults, way=play_marking_faults):
    specs = [EpisodeSpec(Task(index, {"fault": fault}), SEEDS) for index, fault in enumerate(faults)]
    return way(pool, policies_of(untrained(Rig), len(specs)), specs)


def survivors():
    return [pid for pid in {*noted("child"), *noted("built")} - {os.getpid()} if is_running(pid)]


def all_closed():
    return sorted(noted("built")) == sorted(noted("closed"))


def line_of(words):
    lines = Path(rigs.__file__).read_text().splitlines()
    return f"{rigs.__file__}, line {next(n for n, line in enumerate(lines, 1) if words in line)}"


def family(fault):
    folder = json.dumps(str(Path(rigs.__file__).parent))
    Path("rig.toml").write_text(
        f'[family]\nfactory = "rigs:Rig"\nsearch_path = {folder}\nhorizon = 1\nreturn_range = [0, 1]\n'
        f'step_timeout = 600\n[family.parameters]\nfault = "{fault}"\n'
    )
    return "rig.toml"


def python(*arguments):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on SIG_IGN
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(
    ("fault", "message", "closes"),
    [
        ("hang", f"hung for more than family.step_timeout (2 s) at {line_of('# hangs here')}", 1),
        ("freeze", f"hung for more than family.step_timeout (2 s) at {line_of('# freezes here')}", 0),
        ("exit", "killed its worker process (exit status 7)", 0),
        ("killed", "killed its worker process (exit status -9: Killed, as when memory runs out)", 0),
    ],
    ids=["hang", "freeze", "exit", "killed"],
)
@pytest.mark.slow
def test_a_lost_worker_is_explained_and_leaves_no_child(fault, message, closes):
    with simulator(step_timeout=2 if "hung" in message else 600) as pool:
        assert play(pool, fault).faults.tolist() == [f"the environment {message}"]
        assert (len(noted("child")), survivors(), len(noted("closed"))) == (3, [], closes)


@pytest.mark.slow
def test_an_environment_cannot_read_the_requests_and_its_children_end_with_the_simulator():
    with simulator() as pool:
        assert play(pool, "read", "exit", "read").returns.tolist() == [1, 0, 1]
        assert survivors()
    assert not survivors()


@pytest.mark.parametrize("fault", ["slow build", "slow close"])
def test_a_stop_cuts_short_neither_building_nor_closing(fault):
    with simulator() as pool, ThreadPoolExecutor() as threads:
        played = threads.submit(play, pool, fault)
        until(lambda: noted("waiting"))
        os.kill(parent_of(noted("waiting")[0]), signal.SIGTERM)
        played.result()
    assert all_closed()


@pytest.mark.parametrize(("fault", "message"), [("hang", "hung"), ("exit", "status 7"), ("raise", "belt")])
@pytest.mark.slow
def test_a_caller_that_stops_at_the_first_fault_abandons_the_rest_and_the_simulator_can_go_on(fault, message):
    with simulator(step_timeout=2 if fault == "hang" else 600) as pool:
        with pytest.raises(epic_rl.EpisodeError, match=f"On task 1 .*{message}"):
            play(pool, "", fault, *["hang"] * 14, way=play_unbroken)
        assert len(noted("built")) < 16
        assert not survivors()
        assert play(pool, "", "", way=play_unbroken).returns.tolist() == [1, 1]


@pytest.mark.slow
def test_a_later_hang_in_another_worker_is_not_waited_out():
    with simulator(2) as pool, pytest.raises(epic_rl.EpisodeError, match="On task 0 "):
        play(pool, "raise", "hang", way=play_unbroken)
    assert all_closed()
    assert not survivors()


def test_the_earliest_task_is_blamed_and_not_the_quickest():
    with simulator(2) as pool, pytest.raises(epic_rl.EpisodeError, match=r"On task 0 .*the late one"):
        play(pool, "late", "raise", way=play_unbroken)


@pytest.mark.parametrize(
    ("stop", "count", "status", "message"),
    [
        (signal.SIGINT, 1, 130, "Interrupted. The run is saved"),
        (signal.SIGTERM, 0, 143, "Stopped by SIGTERM. The run is saved"),
    ],
)
@pytest.mark.slow
def test_a_stopped_run_closes_its_environment(epic_process, stop, count, status, message):
    process = epic_process("train", family("hang"), *as_flags({"train.workers": count}))
    until(lambda: noted("waiting") or process.poll())
    process.send_signal(stop)
    assert process.wait() == status
    assert not survivors()
    assert all_closed()
    said = process.stderr.read()
    assert (message in said, "Traceback" in said) == (True, False)


@pytest.mark.parametrize(("victim", "count"), [("study", 0), ("cell", 1)])
@pytest.mark.slow
def test_a_killed_study_or_cell_closes_its_environment_and_leaves_no_child(epic_process, victim, count):
    Path("study.toml").write_text(
        f'[study]\nfamilies = ["{family("hang")}"]\nseeds = [0]\n[train]\nworkers = {count}'
    )
    process = epic_process("study", "study.toml", "--out", "out")
    until(lambda: noted("waiting") or process.poll())
    os.kill(process.pid if victim == "study" else parent_of(parent_of(noted("waiting")[0])), signal.SIGKILL)
    process.wait()
    until(lambda: not survivors())
    assert all_closed()
    if victim == "cell":
        assert "as when memory runs out" in Path("out/rig-epic-seed0/failure.txt").read_text()


FORK = """
import os, signal, epic_rl
def train():
    epic_rl.train("cartpole-uniform", tasks=2, horizon=5, settings={settings})
train()
if not os.fork():
    signal.alarm(120)
    try:
        train()
    except epic_rl.EpicError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.slow
def test_training_in_a_forked_child_is_refused_with_the_remedy():
    done = python("-c", FORK.format(settings=IN_PROCESS | {"measures.probes": 0}))
    assert 'get_context("spawn")' in done.stdout, done.stderr


def fail_in_update(epic, monkeypatch, failure):
    monkeypatch.setattr("epic_rl.training.stream.StreamLife.blocks", lambda *_: failure())
    return epic("train", "cartpole-uniform")


@pytest.mark.parametrize("library", ["numpy", "jax.numpy"])
def test_running_out_of_memory_is_one_message(epic, monkeypatch, library):
    done = fail_in_update(epic, monkeypatch, lambda: pytest.importorskip(library).ones(2**58).sum().item())
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert done.stderr.startswith("Error: Memory ran out")


def test_another_error_is_not_blamed_on_memory(epic, monkeypatch):
    done = fail_in_update(epic, monkeypatch, lambda: int("x"))
    assert (done.returncode, "invalid literal" in done.stderr, "Memory" in done.stderr) == (2, True, False)


# As an extension module does, this turns the interrupt into another error.
INTERRUPT = """
import signal, sys
class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("initialization failed")
sys.meta_path.insert(0, Finder())
"""


@pytest.mark.parametrize(
    ("program", "module"),
    [("-m epic_rl", "gymnasium"), ("epic", "gymnasium"), ("epic", "typer"), ("-mepic_rl", "jax")],
)
def test_ctrl_c_during_imports_is_one_message(monkeypatch, program, module):
    Path("sitecustomize.py").write_text(INTERRUPT.format(module=module))
    Path("epic").write_text("from epic_rl.cli.commands import app\napp()")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path.cwd()), *sys.path]))
    done = python(*program.split(), "train", "cartpole-uniform")
    assert (done.returncode, done.stderr) == (130, "Interrupted.\n")


def test_a_program_that_imports_the_package_keeps_its_own_ctrl_c():
    Path("mine").mkdir()
    Path("mine/__init__.py").write_text("import gymnasium; gymnasium.make('epic_rl:epic/cartpole-gmm-v0')")
    Path("mine/__main__.py").write_text("import signal; print(signal.getsignal(signal.SIGINT).__name__)")
    assert python("-m", "mine", "epic_rl").stdout == "default_int_handler\n"


def test_a_folder_is_synced_after_each_rename(monkeypatch):
    synced = []

    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            synced.append({path.name for path in Path().glob("[!.]*")})

    monkeypatch.setattr(os, "fsync", fsync)
    write_atomically(Path("new"), b"1")
    write_atomically(Path("new"), b"2", keep_old_as=Path("old"))
    assert synced == [{"new"}, {"old"}, {"new", "old"}]


def test_the_cheetah_keeps_its_mass_without_the_deprecated_attribute(capfd):
    source, task = built_in("halfcheetah"), dict(HalfCheetah.parameters)
    nominal, resized = (
        source.model(HalfCheetah(), each) for each in (task, task | dict.fromkeys(BODY_PARTS, 1.4))
    )
    assert (capfd.readouterr(), list(Path().iterdir())) == (("", ""), [])
    assert [mujoco.mj_getTotalmass(model) for model in (nominal, resized)] == pytest.approx([14, 14])
    assert not np.allclose(nominal.body_mass, resized.body_mass)
