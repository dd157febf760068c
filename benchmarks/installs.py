"""Install outside the checkout with each given Python, from a wheel and from git, and use the result."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from benchmarks.tables import ROOT, record

BRIEF = "--tasks 5 --horizon 50 --set certificate.tasks=5"
# What shows that an extra works. A cluster takes more than a command, so its test runs instead.
EXTRAS = {
    "lander": [f"epic train lunarlander-gmm {BRIEF}"],
    "onnx": [
        "epic export wheel --onnx policy.onnx",
        "python -c \"import onnxruntime; print(onnxruntime.InferenceSession('policy.onnx')"
        ".run(None, {'observation': [[0, 0, 0, 0]]}))\"",
    ],
    "video": ["epic play wheel --video episode.mp4", "test -s episode.mp4"],
    "tensorboard": [
        "epic train cartpole-uniform --tasks 50 --tensorboard --out logged",
        "ls logged/tensorboard/*",
    ],
    "ray": [
        "pip install pytest pytest-xdist hypothesis",
        "pytest $ROOT/tests/studies/test_studies.py -k 'on_ray and member'",
    ],
}


def try_out(python: str, folder: Path) -> None:
    def works(*commands: str) -> bool:
        script = " && ".join([f"ROOT='{ROOT}'", ". venv/bin/activate", *commands])
        done = subprocess.run(script, shell=True, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            print(done.stdout[-2000:], done.stderr[-2000:])
        return done.returncode == 0

    def trains(install: str, run: str, family: str) -> bool:
        steps = (
            f"epic train {family} --out {run}",
            f"epic certify {run} --tasks 20",
            f"test -s {run}/report.html",
        )
        return works(install, *steps)

    subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
    assert works("pip wheel --no-deps --wheel-dir dist $ROOT")
    (wheel,) = (folder / "dist").iterdir()
    found = {
        "wheel": trains(f"pip install {wheel}", "wheel", "cartpole-uniform --tasks 300"),
        "git": trains(
            "pip uninstall -y epic-rl && pip install git+file://$ROOT", "git", f"hopper-gravity {BRIEF}"
        ),
    }
    found |= {extra: works(f"pip install '{wheel}[{extra}]'", *uses) for extra, uses in EXTRAS.items()}
    assert found["wheel"]
    versions = json.loads((folder / "wheel" / "versions.json").read_text())
    key = {"python": "Python " + ".".join(versions["python"].split(".")[:2])}
    record(
        "installs",
        key,
        {"jax": versions["jax"]} | {name: "yes" if ok else "no" for name, ok in found.items()},
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", metavar="PYTHON")
    for python in parser.parse_args().pythons:
        with tempfile.TemporaryDirectory() as folder:
            try_out(python, Path(folder))
