"""A method from another package: the example, with the metadata that pip would write for it."""

import os
import shutil
import sys
import tomllib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import EXAMPLES, IN_PROCESS, REPEATABLE, column, contents, interrupted, trainer_of

import epic_rl
from epic_rl.methods.base import _plug_in
from epic_rl.rollouts.simulators import local_simulator

OPTIONS = {
    "method": "cross-entropy",
    "tasks": 100,
    "settings": IN_PROCESS | {"certificate.tasks": 100, "measures.probes": 0},
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    project = tomllib.loads((EXAMPLES / "plugin" / "pyproject.toml").read_text())["project"]
    folder = tmp_path / "site" / "epic_cross_entropy-0.1.0.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    ((group, entries),) = project["entry-points"].items()
    entries |= {"broken": "epic_cross_entropy:ABSENT", "bare": "epic_cross_entropy:CrossEntropy"}
    (folder / "entry_points.txt").write_text(
        f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items())
    )
    shutil.copy(EXAMPLES / "plugin" / "epic_cross_entropy.py", folder.parent)
    monkeypatch.syspath_prepend(folder.parent)
    monkeypatch.setenv("PYTHONPATH", str(folder.parent), prepend=os.pathsep)
    yield folder.parent
    _plug_in.cache_clear()


@pytest.fixture
def family(toy_family):
    return toy_family("Aim", "[family.parameters]\ntarget = 1.0", return_range="[-50, 0]")


@pytest.mark.learns
@pytest.mark.slow
def test_it_learns_resumes_is_certified_and_is_named_when_missing(epic, site, family):
    result = epic_rl.train(family, out="whole", **OPTIONS)
    interrupted(family, at=20, out="cut", **OPTIONS)
    epic_rl.resume("cut")
    assert contents("cut", REPEATABLE) == contents("whole", REPEATABLE)
    assert result["certificates"]["pac_bayes"]["lower"] < result["heldout_return"]
    assert column("whole", "return")[-50:].mean() > column("whole", "return")[:5].mean()
    sys.path.remove(str(site))
    assert "from the package epic-cross-entropy 0.1.0" in epic("resume", "cut").stderr
    assert epic_rl.evaluate("cut/policy.safetensors", family=family, tasks=2)["tasks"] == 2


@pytest.mark.slow
def test_it_runs_in_a_study(site, family):
    head = f'[study]\nfamilies = ["{family.name}"]\nmethods = ["cross-entropy"]\nseeds = [0]\n'
    Path("study.toml").write_text(head + "sweep.learner.rate = [0.3]\n[train]\ntasks = 10\nworkers = 0")
    result = epic_rl.study("study.toml", out="study")
    assert (result["failed"], result["standings"][0]["method"]) == ({}, "cross-entropy")


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("broken", "does not load"),
        ("bare", "must be an epic_rl.MethodSpec"),
        ("cross-entopy", "'cross-entropy'"),
    ],
)
def test_a_faulty_one_is_named(site, method, message):
    with pytest.raises(epic_rl.InputError, match=message):
        epic_rl.train("cartpole-uniform", method=method)


def test_a_learner_gets_differentiable_log_probabilities(site, family):
    trainer = trainer_of(family, {"train.method": "cross-entropy"})
    batch = trainer.collect([trainer.family.stream.task(trainer.seeds, 0)], local_simulator(trainer.family))
    learner = trainer.learner
    weights = learner.state["mean"] + learner.state["std"] * batch.extras["weight_noise"]
    np.testing.assert_allclose(learner.log_probs(np, weights, batch), batch.log_probs, atol=1e-4)
    assert jax.grad(lambda rows: learner.log_probs(jnp, rows, batch).sum())(weights).any()
    draws = [learner.rng(epic_rl.UpdateContext(task=task)).random() for task in (0, 0, 5)]
    assert draws[0] == draws[1] != draws[2]
