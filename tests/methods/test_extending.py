"""A built-in method with a user's penalty or network, given as an object or as module:name."""

import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import toys
from helpers import (
    EXAMPLES,
    IN_PROCESS,
    REPEATABLE,
    as_flags,
    contents,
    interrupted,
    rows,
    trained_blocks,
    trainer_of,
)

import epic_rl

pytestmark = pytest.mark.slow

BRIEF = IN_PROCESS | {"measures.probes": 0, "certificate.snapshots": [], "train.tasks": 20, "train.memory": 2}
# The reward asks for an action of 1. The penalty asks for another, and is far stronger.
MINE = """
import pathlib
import jax.numpy as jnp
import epic_rl

pathlib.Path("imported").touch()

class Settings(epic_rl.Section):
    wanted: float = -1.0

def pull(minibatch):
    assert minibatch.observations.shape == minibatch.inputs.shape == minibatch.outputs.shape
    return 100 * jnp.mean((minibatch.network(minibatch.inputs) - minibatch.settings.wanted) ** 2)

def gated(nn, inputs):
    return nn.sin(nn.dense(inputs + 1, 3)) * nn.sigmoid(nn.dense(inputs, 3))

QUICK = [{"all": {"learner": {"learning_rate": 0.05}}}]
Method = epic_rl.extend("epic", penalty=pull, network=gated, settings=Settings, defaults=QUICK)
"""


@pytest.fixture
def family(toy_family):
    return toy_family("Aim", "[family.parameters]\ntarget = 1.0", return_range="[-50, 0]")


def forget(module):
    """As in a new process."""
    sys.modules.pop(module, None)
    Path("imported").unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("code").mkdir()
    Path("code/mine.py").write_text(MINE)
    yield
    forget("mine")
    forget("effort_penalty")


def action_of(run):
    return epic_rl.load(run).mean().act([1.0], deterministic=True)[0]


@pytest.mark.learns
def test_the_examples_penalty_shrinks_the_actions_of_epic_adaptive(family):
    small = {
        "policy.hidden": [8],
        "policy.infer": False,
        "learner.critic_hidden": [16],
        "learner.minibatch": 32,
    }
    quick = {"learner.learning_rate": 0.02, "learner.critic_learning_rate": 0.02, "learner.warm_steps": 0}
    settings = BRIEF | small | quick | {"train.tasks": 800, "train.memory": 50}
    settings["train.method"] = f"{EXAMPLES / 'effort_penalty.py'}:METHOD"

    def trained(weight):
        life = trainer_of(family, settings | {"learner.effort_weight": weight})
        penalty = trained_blocks(life)[-1].metrics["penalty"]
        return epic_rl.WorldPolicy(life.learner.posterior).mean().act([1.0], deterministic=True)[0], penalty

    free, no_penalty = trained(0)
    held, penalty = trained(20)
    assert free > 0.6 > 0.3 > abs(held)
    assert no_penalty == 0
    assert penalty == pytest.approx(20 * np.tanh(held) ** 2, rel=0.5)


@pytest.mark.learns
def test_a_named_method_trains_and_resumes_and_nothing_else_needs_its_code(epic, family):
    Path("code/family.toml").write_text(f'{family.read_text()}\n[train]\nmethod = "mine:Method"')
    result = epic_rl.train("code/family.toml", settings=BRIEF, out="whole")
    assert result["method"] == "mine:Method"
    assert action_of("whole") == pytest.approx(-1, abs=0.2)
    penalties = [float(row["penalty"]) for row in rows("whole", "updates.csv")]
    assert penalties[-1] < penalties[0] / 10

    interrupted(family, at=8, method=sys.modules["mine"].Method, settings=BRIEF, out="cut")
    assert epic("resume", "cut").returncode == 0
    assert contents("cut", REPEATABLE) == contents("whole", REPEATABLE)

    forget("mine")
    assert epic_rl.certify("whole")["mean_return"] < -2
    assert epic_rl.report("whole", "cut", out="both.html")["runs"] == 2
    session = onnxruntime.InferenceSession(epic_rl.export("whole", onnx="policy.onnx")["onnx"])
    (exported,) = session.run(None, {"observation": np.ones((1, 1), np.float32)})
    assert exported.item() == pytest.approx(action_of("whole"), abs=1e-5)
    adapted = epic_rl.adapt("whole", steps=1, settings={"train.workers": 0, "certificate.tasks": 2})
    assert action_of(adapted["run"]) == pytest.approx(-1, abs=0.3)
    assert not Path("imported").exists()

    # The run keeps the network that it began with, whatever the module says by now.
    network = tomllib.loads(Path("whole/config.toml").read_text())["policy"]["network"]
    Path("code/mine.py").write_text(MINE.replace("nn.sin(nn.dense(inputs + 1, 3))", "nn.dense(inputs, 1)"))
    assert epic("resume", "whole", "--tasks", 22).returncode == 0
    assert Path("imported").exists()
    assert list(epic_rl.load("whole")._posterior.model.settings.network) == network


def without_a_name():
    def waves(nn, inputs):
        return nn.sin(nn.dense(inputs, 4))

    small = {"policy": {"encoder_hidden": [4], "code": 1}, "learner": {"critic_hidden": [4], "warm_steps": 0}}
    return epic_rl.extend("epic-adaptive", network=waves, defaults=[{"all": small}])


def test_an_object_with_no_name_resumes_once_it_is_given_again(epic, family):
    epic_rl.train(family, method=without_a_name(), settings=BRIEF, out="whole")
    interrupted(family, at=8, method=without_a_name(), settings=BRIEF, out="cut")
    forget("python_objects")
    refused = epic("resume", "cut")
    assert (refused.returncode, "method=" in refused.stderr) == (2, True)
    epic_rl.resume("cut", method=without_a_name())
    assert action_of("cut") == action_of("whole")
    assert epic_rl.load("cut")._posterior.model.network.body.size == (1 + 2 + 1) * 4 + (4 + 1)


def test_an_agents_file_never_imports_the_module_that_it_names():
    agent = epic_rl.Lifelong(
        toys.UNIT, toys.UNIT, method="code/mine.py:Method", settings={"learner.wanted": 3}
    )
    agent.save("agent.safetensors")
    expected = agent.act([1.0], deterministic=True)
    assert epic_rl.Lifelong.load("agent.safetensors").act([1.0], deterministic=True) == expected
    forget("mine")
    assert action_of("agent.safetensors") == expected
    with pytest.raises(epic_rl.InputError, match=r"mine:Method is not defined in this program.*method="):
        epic_rl.Lifelong.load("agent.safetensors")
    assert not Path("imported").exists()
    loaded = epic_rl.Lifelong.load("agent.safetensors", method="code/mine.py:Method")
    assert loaded._life.learner.settings.wanted == 3


def test_a_study_finds_it_beside_its_file_and_sweeps_its_settings(family):
    shutil.copy(family, "code/family.toml")
    head = '[study]\nfamilies = ["family.toml"]\nmethods = ["mine:Method", "EPICG"]\nseeds = [0]\n'
    Path("code/study.toml").write_text(head + "sweep.learner.wanted = [1, 2]")
    assert epic_rl.study("code/study.toml", out="study", dry_run=True)["cells_left"] == 3


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("absent:Method", "does not import"),
        ("code/mine.py:method", "Did you mean 'Method'"),
        ("code/mine.py:pull", "must be an epic_rl.MethodSpec"),
        ("mine:", "write it as 'module:name'"),
        (":Method", "write it as 'module:name'"),
    ],
)
def test_a_name_that_finds_no_method_exits_2(epic, method, message):
    done = epic("train", "cartpole-uniform", "--method", method, *as_flags(BRIEF), "--out", "run")
    assert (done.returncode, Path("run").exists()) == (2, False)
    assert message in " ".join(done.stderr.split())


class Clashing(epic_rl.Section):
    discount: float = 0.5


class Changeable(epic_rl.Section):
    weights: list[float] = [1.0]  # noqa: RUF012


@pytest.mark.parametrize(
    ("method", "parts", "message"),
    [
        ("ewc", {}, "Choose from: epic, epic-adaptive, multitask"),
        ("epic", {"penalty": 0.1}, "must be a function"),
        ("epic", {"settings": dict}, "subclass of epic_rl.Section"),
        ("epic", {"settings": Clashing}, "learner.discount is a setting of the built-in"),
        ("epic", {"settings": Changeable}, "Declare it as a tuple"),
        ("epic", {"penalty": lambda minibatch: minibatch.outputs}, "must be one number"),
        ("multitask", {"penalty": lambda minibatch: np.mean(np.tanh(minibatch.outputs))}, "jax.numpy"),
        ("epic", {"penalty": lambda minibatch: None}, "return one number"),
    ],
)
def test_a_part_that_cannot_work_is_named(method, parts, message):
    with pytest.raises(epic_rl.InputError, match=message):
        epic_rl.Lifelong(toys.UNIT, toys.BIT, method=epic_rl.extend(method, **parts), horizon=1).learn(
            toys.Toy()
        )
