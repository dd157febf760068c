"""Loading a family: the files that it names, the modules that workers need, and code that exits."""

import platform
import sys
from pathlib import Path

import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from helpers import IN_PROCESS, interrupted

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.envs.loading import load_family

HEAD = "import json, sys\nfrom pathlib import Path\nimport toys\nHERE = Path(__file__).parent\n"
QUIET = IN_PROCESS | {"measures.probes": 0, "train.checkpoint_seconds": 0}


@pytest.fixture(autouse=True)
def _own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("rig").mkdir()
    yield
    sys.modules.pop("bench", None)


def family(code, lines="factory = 'bench:Bench'", workers=0, head=HEAD):
    Path("rig/bench.py").write_text(head + code)
    text = f"[train]\nworkers = {workers}\n[family]\nhorizon = 1\nreturn_range = [0, 1]\n{lines}"
    Path("rig/family.toml").write_text(text)
    return "rig/family.toml"


def certified(family, **options):
    return epic_rl.certify(lambda observation: 0, family=family, tasks=20, require=0.25, **options)


READS_ITS_PARAMETER = """
class Bench(toys.Constant):
    def __init__(self, rate="none"):
        super().__init__(json.loads(Path({}).read_text()))
"""


@pytest.mark.parametrize(
    ("path", "lines"),
    [
        ("rate", "parameters.rate = 'rate.json'"),
        ("rate", "parameters.rate = { choice = ['rate.json'] }"),
        ("rate", "table = 'rates.csv'"),
        ("f'{HERE}/{rate}'", "parameters.rate = 'rate.json'"),
        ("rate", "parameters.rate = 'rig/rate.json'"),
    ],
    ids=["constant", "choice", "table", "joined by the environment", "from the working folder"],
)
def test_a_file_beside_the_family_is_found_and_hashed(path, lines):
    Path("rig/rate.json").write_text("0.5")
    Path("rig/rates.csv").write_text("rate\nrate.json\n")
    written = family(READS_ITS_PARAMETER.format(path), f"factory = 'bench:Bench'\n{lines}")
    loaded = load_family(resolve(written, {})[0].family)
    assert {path.name for path in loaded.files.paths()} == {"bench.py", "toys.py", "rate.json"}
    assert certified(written)["mean_return"] == 0.5


def test_a_file_beside_the_family_is_found_when_the_code_is_elsewhere():
    family(READS_ITS_PARAMETER.format("rate"))
    Path("plans").mkdir()
    Path("plans/rate.json").write_text("0.5")
    lines = "factory = 'bench:Bench'\nsearch_path = '../rig'\nparameters.rate = 'rate.json'"
    Path(family(READS_ITS_PARAMETER.format("rate"), lines)).rename("plans/family.toml")
    assert certified("plans/family.toml")["mean_return"] == 0.5


def test_a_word_stays_a_word_though_a_file_has_its_name():
    Path("rig/ice").touch()
    code = "def Bench(ground=''): return toys.Constant(float(ground == 'ice'))"
    assert certified(family(code, "factory = 'bench:Bench'\nparameters.ground = 'ice'"))["mean_return"] == 1


READS_IN_STEP = """
class Bench(toys.Toy):
    def pay(self, action):
        with (HERE / "log.txt").open("a") as log:
            log.write("a step")
        return json.loads((HERE / "rate.json").read_text())
"""


@pytest.mark.slow
def test_a_file_that_only_workers_open_is_hashed_and_an_edit_stops_the_pass():
    Path("rig/rate.json").write_text("1.0")
    trained = epic_rl.train(family(READS_IN_STEP), tasks=2, settings=QUIET | {"train.workers": 1}, out="run")
    same = epic_rl.certify("run", tasks=20, require=0.25)
    assert (same["verdict"], same["identity"]["code"]) == ("pass", trained["identity"]["code"])
    Path("rig/rate.json").write_text("0.9")
    edited = epic_rl.certify("run", tasks=20, require=0.25)
    assert edited["verdict"] == "undecided"
    assert edited["identity"]["code"] != same["identity"]["code"]


@pytest.mark.parametrize(("rate", "is_changed"), [("1.0", False), ("0.9", True)])
def test_resuming_notices_an_edit_to_a_file_that_it_has_not_opened_yet(rate, is_changed):
    Path("rig/rate.json").write_text("1.0")
    interrupted(family(READS_IN_STEP), 2, tasks=4, memory=2, settings=QUIET, out="run")
    Path("rig/rate.json").write_text(rate)
    statement = epic_rl.resume("run")["certificates"]["lifetime"]["statement"]
    assert ("changed after task 2" in statement) == is_changed


@pytest.mark.parametrize(("rate", "verdict"), [("1.0", "pass"), ("0.9", "undecided")])
def test_an_edit_while_episodes_are_played_stops_the_pass(rate, verdict):
    Path("rig/rate.json").write_text("1.0")
    code = READS_ITS_PARAMETER.format("HERE / 'rate.json'")
    result = certified(family(code), on_progress=lambda progress: Path("rig/rate.json").write_text(rate))
    assert result["verdict"] == verdict


PATCHES = """
from gymnasium.envs.classic_control import CartPoleEnv as Bench
Bench.step = lambda self, action: (self.state.astype("float32"), 0.75, False, False, {})
"""


@pytest.mark.parametrize("line", ["env = 'bench:CartPole-v1'", "factory = 'bench:Bench'"])
@pytest.mark.slow
def test_workers_import_a_module_that_only_patches_the_environment(monkeypatch, line):
    monkeypatch.setattr(CartPoleEnv, "step", CartPoleEnv.step)  # so that it is put back
    Path("rig/rest.py").write_text("def act(observation): return 0")
    result = epic_rl.evaluate("rest:act", family=family(PATCHES, line, workers=1, head=""), tasks=2)
    assert result["mean_return"] == 0.75


def test_a_patch_that_workers_cannot_import_stops_the_pass(monkeypatch):
    written = family("class Bench(toys.Constant): pass")
    assert certified(written)["verdict"] == "pass"
    script = {"__name__": "__main__"}
    exec("def pay(self, action): return 1.0", script)
    monkeypatch.setattr(sys.modules["bench"].Bench, "pay", script["pay"])
    assert certified(written)["verdict"] == "undecided"


@pytest.mark.parametrize(
    ("code", "lines"),
    [
        ("def Bench(): sys.exit()", "factory = 'bench:Bench'"),
        ("def Bench(num_envs): sys.exit()", "vector = 'bench:Bench'"),
        ("def Bench(env): sys.exit()", "env = 'CartPole-v1'\nwrappers = ['bench:Bench']"),
        ("class Bench(toys.Toy):\n def close(self): sys.exit()", "factory = 'bench:Bench'"),
        ("def Bench(size=1): sys.exit()", "factory = 'bench:Bench'\ntable = 'sizes.csv'"),
    ],
    ids=["factory", "vector", "wrapper", "close", "with a table"],
)
def test_an_environment_that_exits_is_an_error(code, lines):
    Path("rig/sizes.csv").write_text("size\n1\n")
    with pytest.raises(epic_rl.InputError, match="SystemExit"):
        certified(family(code, lines))


@pytest.mark.parametrize("call", ["os._exit(0)", "ctypes.CDLL(None).exit(0)"])
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="an exit in C is caught only with glibc")
@pytest.mark.slow
def test_an_exit_that_raises_nothing_is_not_the_status_of_a_pass(epic_process, call):
    process = epic_process("check", family(f"import ctypes, os\ndef Bench(): {call}", head=""))
    assert "called exit" in process.communicate()[1]
    assert process.returncode == 2
