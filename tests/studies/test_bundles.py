"""What is sent to a cluster: the code that is imported and the files that are named, and nothing else."""

import shutil
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import FIXTURES

import epic_rl
from epic_rl.storage.folder import RunFolder
from epic_rl.studies import bundles
from epic_rl.studies.plan import plan

BOILER = """
from pathlib import Path
import gymnasium
from boiler_parts import valves

HERE = Path(__file__).parent

class Boiler(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("Pendulum-v1", g=valves.SIZE))
        self.settings = (HERE / ".env").read_text(), (HERE.parent / "outside.txt").read_text()

    def step(self, action):
        self.curve = (HERE / "data" / "curve.txt").read_text()
        return super().step(action)

def upload():
    return (HERE / "token.json").read_text()
"""
GENTLE = """
import epic_rl
from gentle_weight import WEIGHT

METHOD = epic_rl.extend("epic", penalty=lambda minibatch: WEIGHT * (minibatch.outputs**2).mean())
"""
FILES = {
    "boiler.py": BOILER,
    "boiler_parts/__init__.py": "",
    "boiler_parts/valves.py": "SIZE = 9.0",
    "boiler_parts/local_settings.py": "PASSWORD = 'made up'",
    "data/curve.txt": "1 2 3",
    "data/winter.txt": "4 5 6",
    "data/.history.txt": "",
    ".env": "",
    "token.json": "{}",
    "../outside.txt": "",
    "family.toml": '[family]\nfactory = "boiler:Boiler"\nhorizon = 2',
}
USED = {"boiler.py", "boiler_parts/__init__.py", "boiler_parts/valves.py", "data/curve.txt"}


def write_study(patterns, workers=0):
    for name, text in FILES.items():
        Path("project", name).parent.mkdir(parents=True, exist_ok=True)
        Path("project", name).write_text(text)
    study = Path("project/study.toml")
    study.write_text(f'[study]\nfamilies = ["family.toml"]\nfiles = {patterns}\n[train]\nworkers = {workers}')
    return study


@pytest.mark.parametrize(
    ("patterns", "named"), [([], set()), (["data/*.txt"], {"data/winter.txt"}), ([".env"], {".env"})]
)
def test_only_what_is_used_or_named_travels_and_it_is_listed(caplog, patterns, named):
    caplog.set_level("INFO", "epic_rl")
    first, *others = bundles.pack_code(plan(write_study(patterns))).values()
    assert first == {name: FILES[name].encode() for name in USED | named}
    assert all(other is first for other in others)
    *_, sent, kept = caplog.messages
    assert all(name in sent for name in first)
    assert "outside.txt" in kept


@pytest.mark.slow
def test_a_file_that_only_a_worker_opens_travels_too():
    first, *_ = bundles.pack_code(plan(write_study([], workers=1))).values()
    assert first.keys() == USED


@pytest.mark.slow
def test_a_method_of_the_users_own_travels_and_runs_from_the_workers_copy(monkeypatch):
    from epic_rl.studies import cluster

    Path("project").mkdir()
    Path("project/token.json").touch()
    Path("project/gentle_weight.py").write_text("WEIGHT = 0.1")
    Path("project/gentle.py").write_text(GENTLE)
    Path("project/study.toml").write_text('[study]\nfamilies = ["cartpole-gmm"]\nmethods = ["gentle:METHOD"]')
    cell = plan("project/study.toml")[0]
    code = bundles.pack_code([cell])[cell.name]
    assert code.keys() == {"gentle.py", "gentle_weight.py"}

    def job(folder, workers, scorings, cwd):
        method_path = RunFolder(folder).read_config().train.method_path
        assert Path(method_path, "gentle.py").read_text() == GENTLE
        return SimpleNamespace(finish=lambda: None, process=SimpleNamespace(returncode=0))

    monkeypatch.setattr(cluster, "Job", job)
    run = RunFolder(Path("run")).input_files(cell.config, inherited=None)
    shutil.rmtree("project")
    cluster._run_there(run, code, version("epic-rl"), workers=0, scorings={})


def test_a_pattern_that_matches_nothing_is_refused():
    with pytest.raises(epic_rl.InputError, match=r"study\.files names 'date/\*'"):
        plan(write_study(["date/*"]))


def test_too_much_is_refused_before_connecting(monkeypatch):
    monkeypatch.setattr("epic_rl.limits.CODE_BYTES", 100)
    with pytest.raises(epic_rl.InputError, match=r"the largest, \S*boiler\.py"):
        epic_rl.study(write_study([]), out="out", ray="auto", dry_run=True)


def test_a_runs_files_travel_without_the_users_notes():
    run = shutil.copytree(FIXTURES / "f17ee34" / "adaptive", Path("run"))
    own = {path.relative_to(run).as_posix() for path in run.rglob("*.*")}
    (run / "notes.txt").touch()
    assert bundles.pack_run(run).keys() == own
