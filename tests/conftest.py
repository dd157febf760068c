import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version

import pytest
from helpers import SUPPORT
from hypothesis import settings

import epic_rl
from benchmarks import loopback_cluster
from epic_rl.seeding import Seeds

# Most of the tests' time would go to optimising programs that then run for a moment. An unknown flag aborts.
if version("jaxlib").startswith("0.10."):
    quick = "cpu_use_fusion_emitters=false backend_optimization_level=1 llvm_disable_expensive_passes=true"
    os.environ.setdefault("XLA_FLAGS", " ".join(f"--xla_{flag}" for flag in quick.split()))

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some tests import ONNX Runtime themselves
os.environ.update(loopback_cluster.ENVIRONMENT)  # before any test imports Ray

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--seed-shift", type=int, default=0, help="with -m learns: as if on another processor")


def pytest_configure(config):
    if shift := config.getoption("--seed-shift"):
        rng = Seeds.rng
        Seeds.rng = lambda self, *key, **named: rng(replace(self, seed=self.seed + shift), *key, **named)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _blank_figures(request, monkeypatch):
    """Drawing a report takes longer than training on a toy."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("epic_rl.reports.figures.saved", lambda figure, kind: b"")
        monkeypatch.setattr("epic_rl.reports.figures.diagnostics", lambda updates: None)


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    """The default run, which no test may change."""
    return epic_rl.train("cartpole-uniform", out=tmp_path_factory.mktemp("cartpole") / "run")


@pytest.fixture
def epic(capfd):
    """Runs the command in this process, and gives its exit status and output."""
    from epic_rl.cli.commands import app

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            app([str(argument) for argument in arguments], prog_name="epic")
        out, err = capfd.readouterr()
        done = subprocess.CompletedProcess(arguments, stop.value.code, out, err)
        done.json = json.loads(out) if "--json" in arguments and out else None
        return done

    return run


@pytest.fixture
def epic_process():
    """Starts the command in a process of its own."""
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "epic_rl", *map(str, arguments)]
        # A shell's background job ignores Ctrl-C, and its children would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def toy_family(tmp_path):
    """Writes a family of one of the environments in toys.py, or of module:name."""

    def write(factory, extra="", horizon=1, return_range="[0, 1]"):
        span = f"return_range = {return_range}" if return_range else ""
        folder = json.dumps(str(SUPPORT))
        module, _, factory = factory.rpartition(":")
        path = tmp_path / f"{factory}-{len(list(tmp_path.glob('*.toml')))}.toml"
        source = f'factory = "{module or "toys"}:{factory}"\nsearch_path = {folder}'
        path.write_text(f"[family]\n{source}\nhorizon = {horizon}\n{span}\n{extra}")
        return path

    return write
