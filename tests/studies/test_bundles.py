"""What is sent to a cluster: the code that is imported and the files that are named, and nothing else."""

import shutil
from pathlib import Path

import pytest
from helpers import FIXTURES

import epic_rl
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
