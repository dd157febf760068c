"""One run on a real Ray cluster, against the same run here."""

import os
import runpy
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import gettempdir
from types import SimpleNamespace

import pytest
from helpers import EXAMPLES, contents
from rigs import is_running, until

import epic_rl
from benchmarks.loopback_cluster import one_node, two_nodes

pytestmark = pytest.mark.slow

# Each instance notes its process and its own file. One on a cluster waits at its sixth step while told to.
PLANT = """
import os, time
from pathlib import Path
import gymnasium, numpy as np

HERE = Path(__file__).parent
SIGNALS = os.path.join({signals!r}, "")

class Plant(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, gain=1.0):
        name = "".join(["drift", ".txt"])  # so that only running it shows which file it needs
        self.gain, self.drift = gain, float((HERE / name).read_text())
        self.drift += any(HERE.glob(".boost"))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.level = 0, self.np_random.uniform(-1, 1)
        return np.float32([self.level]), {{}}

    def step(self, action):
        self.steps += 1
        if self.steps == 6 and str(HERE) != bytes.fromhex({home!r}).decode():
            os.close(os.open(SIGNALS + f"played-{{os.getpid()}}", os.O_CREAT))
            while os.path.exists(SIGNALS + "wait"):
                time.sleep(0.02)
        if self.gain > 5:
            os.abort()
        self.level = float(np.clip(self.level + self.gain * action[0] + self.drift, -1, 1))
        return np.float32([self.level]), 1 - abs(self.level), False, False, {{}}
"""
FAMILY = """[family]
factory = "far_plant:Plant"
horizon = 8
return_range = [0, 8]
parameters.gain = { uniform = [0.5, 1] }
[requirement]
return_at_least = 4
"""
CONTROLLER = "def act(observation):\n    return -observation\n"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with one_node(tmp_path_factory.mktemp("ray"), cores=1) as (address, client_address):
        yield SimpleNamespace(address=address, client_address=client_address)


@pytest.fixture
def family():
    for folder in ("project", "controllers", "signals"):
        Path(folder).mkdir()
    home = str(Path("project").resolve()).encode().hex()
    Path("project/far_plant.py").write_text(PLANT.format(signals=str(Path("signals").resolve()), home=home))
    Path("project/drift.txt").write_text("0.05")
    Path("project/plant.toml").write_text(FAMILY)
    Path("controllers/far_controller.py").write_text(CONTROLLER)
    return "project/plant.toml"


def players():
    return [int(path.name.removeprefix("played-")) for path in Path("signals").glob("played-*")]


def test_training_gives_the_same_files(cluster, family):
    options = {"method": "epic", "tasks": 8, "memory": 4, "draws": 2}
    options["settings"] = {"certificate.tasks": 10, "measures.probes": 0, "policy.hidden": [4]}
    epic_rl.train(family, out="here", **options)
    assert not players()
    earlier_copies = set(Path(gettempdir()).glob("epic-rl-*/**/far_plant.py"))
    epic_rl.train(family, out="there", ray=cluster.address, **options)
    assert players()
    assert set(Path(gettempdir()).glob("epic-rl-*/**/far_plant.py")) <= earlier_copies
    names = ["policy.safetensors", "tasks.csv", "heldout.csv", "result.json"]
    assert contents("there", names) == contents("here", names)


def test_a_lost_node_and_a_killed_process_change_no_certificate(family, tmp_path):
    def certify(**options):
        return epic_rl.certify("controllers/far_controller:act", family=family, until_decided=True, **options)

    here = certify(out="here")
    Path("signals/wait").touch()
    with two_nodes(tmp_path) as (address, kill_a_node), ThreadPoolExecutor(1) as thread:

        def disturb():
            try:
                until(lambda: len(players()) == 2)
                playing = players()
                kill_a_node()
                until(lambda: sum(map(is_running, playing)) == 1)
                os.kill(next(filter(is_running, playing)), signal.SIGKILL)
            finally:
                Path("signals/wait").unlink()

        disturbed = thread.submit(disturb)
        there = certify(out="there", ray=address)
    disturbed.result()
    assert (there["verdict"], there["first_fault"]) == ("pass", None)
    assert (there["certificates"], there["identity"]) == (here["certificates"], here["identity"])
    assert contents("there", ["episodes.csv"]) == contents("here", ["episodes.csv"])


def test_a_crash_is_still_the_episodes_own_and_margins_agree(cluster, family):
    Path(family).write_text(FAMILY.replace("{ uniform = [0.5, 1] }", "{ choice = [1, 1, 1, 6] }"))
    controller = "controllers/far_controller:act"
    here, there = (
        epic_rl.certify(controller, family=family, tasks=3, seed=1, ray=ray)
        for ray in (None, cluster.address)
    )
    assert "Aborted" in there["first_fault"]
    assert there["certificates"] == here["certificates"]

    Path(family).write_text(FAMILY)
    options = {"family": family, "vary": ["action_lag"], "tasks": 12}
    here = epic_rl.margins(controller, **options)
    assert epic_rl.margins(controller, ray=cluster.client_address, **options) == here


def test_an_environment_that_behaves_otherwise_there_is_refused(cluster, family):
    Path("project/.boost").touch()
    with pytest.raises(epic_rl.InputError, match="behaves otherwise on the cluster"):
        epic_rl.certify("controllers/far_controller:act", family=family, tasks=2, ray=cluster.address)


def test_an_fmu_travels(cluster):
    example = EXAMPLES / "tank-fmu"
    for file in (example / "plant.py", example / "tank.toml", EXAMPLES / "tank.py"):
        shutil.copy(file, ".")
    runpy.run_path(str(example / "build.py"))["build"]("tank.fmu", (example / "tank.c").read_text(), 2)
    here, there = (
        epic_rl.certify("tank:proportional", family="tank.toml", tasks=4, ray=ray)
        for ray in (None, cluster.address)
    )
    assert there == here
