"""Training and checking a robot from an MJCF file."""

import shutil
from pathlib import Path

import carts
import numpy as np
import pytest
import tomli_w
from carts import arm
from helpers import EXAMPLES, IN_PROCESS, REPEATABLE, SEEDS, built, contents, interrupted, policies_of

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.envs.loading import load_family
from epic_rl.envs.robots.builtin import Hopper
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.policies.posterior import initial_posterior
from epic_rl.rollouts.rollout import play_unbroken
from epic_rl.rollouts.simulators import local_simulator, simulator_for, training_simulator

TINY = IN_PROCESS | {"policy.hidden": [4], "train.tasks": 10, "train.draws": 1, "measures.probes": 0}


def test_the_batch_plays_what_single_environments_do():
    varied = {"physics": {"body.base.mass": {"scale": {"uniform": [1, 2]}}, "body.base.push": {"set": 0.3}}}
    varied["physics"]["option.push_interval"] = {"set": 0.05}
    varied["effects"] = {"action_delay": {"choice": [0, 2]}, "observation_delay": 1}
    varied["effects"] |= {"observation_noise": 0.01, "action_noise": 0.1}
    config = resolve(arm(parameters={"goal": {"uniform": [-1, 1]}}, **varied), {"policy.action_std": 2})[0]
    family = load_family(config.family)
    policies = policies_of(initial_posterior(config.policy.build(*family.any_spaces()), 0), 8)
    specs = [EpisodeSpec(family.stream.task(SEEDS, index), SEEDS) for index in range(8)]
    batch = play_unbroken(training_simulator(family, simulator_for(family, 0), 2), policies, specs)
    alone, batch = play_unbroken(local_simulator(family), policies, specs), batch.blanked_past_the_end()
    for name in ("observations", "rewards", "costs", "lengths", "terminated", "successes"):
        np.testing.assert_allclose(getattr(batch, name), getattr(alone, name), atol=1e-6, err_msg=name)
    assert set(alone.terminated) == set(alone.successes) == {0, 1}


@pytest.mark.slow
def test_a_copy_of_a_built_in_file_gives_the_same_run():
    shutil.copy(Hopper.path(), "mine.xml")
    epic_rl.train("hopper-gravity", horizon=20, settings=TINY, out="ours")
    result = epic_rl.train(
        {"family": {"base": "hopper-gravity", "model": "mine.xml"}}, horizon=20, settings=TINY, out="copy"
    )
    assert contents("copy", ["tasks.csv", "heldout.csv"]) == contents("ours", ["tasks.csv", "heldout.csv"])
    assert "on the model mine.xml" in result["certificates"]["heldout"]["statement"]


@pytest.mark.slow
def test_a_run_keeps_its_model_and_assets_and_notices_an_edit():
    Path("robot/xml").mkdir(parents=True)
    Path("robot/tip.obj").write_text(
        "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 2 3 4\nf 1 4 3\n"
    )
    Path("robot/xml/arm.xml").write_text(carts.ARM.replace('type="sphere"', 'type="mesh" mesh="tip"'))
    assets = '<compiler meshdir=".."/><asset><mesh file="tip.obj"/></asset>'
    Path("robot/xml/scene.xml").write_text(f'<mujoco><include file="arm.xml"/>{assets}</mujoco>')
    family = arm(model="robot/xml/scene.xml", physics={"body.base.mass": {"scale": {"uniform": [1, 2]}}})
    whole = epic_rl.train(family, settings=TINY, out="whole")
    assert "batches" in whole["certificates"]["lifetime"]["reason"]
    interrupted(family, at=5, settings=TINY, out="cut")
    Path("robot/tip.obj").unlink()
    with pytest.raises(epic_rl.InputError, match=r"tip\.obj"):
        epic_rl.check(family)
    shutil.rmtree("robot")
    Path("cut").rename("moved")
    assert epic_rl.resume("moved")["identity"] == whole["identity"]
    assert "family-model/tip.obj" in whole["identity"]["files"]
    assert contents("moved", REPEATABLE) == contents("whole", REPEATABLE)
    assert epic_rl.adapt(
        "moved",
        task={"physics.body.base.mass.scale": 3},
        steps=10,
        method="fine-tune",
        settings={"certificate.tasks": 2},
    )
    mesh = Path("moved/family-model/tip.obj")
    mesh.write_text(mesh.read_text().replace(".1", ".2"))
    with pytest.raises(epic_rl.InputError, match=r"family\.model"):
        epic_rl.certify("moved")


def test_a_run_that_was_stored_without_a_default_range_keeps_its_actions():
    family = arm(xml=carts.ARM.replace('ctrlrange="-1 1"', 'forcerange="-3 3"'))
    written = resolve(family, {"family.task": "carts:Reach"})[0].written()
    highest = []
    for _ in range(2):
        Path("config.toml").write_text(tomli_w.dumps({"format": 1} | written))
        highest.append(built("config.toml").action_space.high[0])
        written["family"].pop("default_ctrlrange", None)
    assert highest == [3, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"physics": {"body.bsae.mass": {"scale": 2}}}, "Did you mean 'base'"),
        ({"physics": {"body.bsae.push": {"set": 1}}}, "Did you mean 'base'"),
        ({"physics": {"body.base.mass": {"uniform": [1, 2]}}}, "needs scale, add or set"),
        ({"physics": {"body.base.mass": {"add": {"uniform": [-2.001, 9]}}}}, "impossible"),
        ({"parameters": {"gaol": 1}}, "Did you mean 'family.parameters.goal'"),
        ({"task": carts.Column}, "Column.reward must give one number"),
        ({"task": carts.Scalar}, "Scalar.terminated must give"),
        ({"task": carts.Flat}, "Flat.observe must give a row"),
        ({"task": carts.Mixed}, "alone and in a batch"),
        ({"task": carts.Misspelt}, "Did you mean 'xpos'"),
        ({"default_ctrlrange": [1, -1]}, "low below high"),
        ({"task": carts.Lost}, "Lost.keyframe is 'home'"),
        ({"task": carts.Unpaid}, "needs a reward"),
        ({"task": "toys:Toy"}, "subclass of epic_rl.Robot"),
        ({"xml": carts.ARM[:200]}, "cannot compile"),
        ({"xml": carts.ARM.replace('joint="elbow"', 'joint="knee"')}, "knee"),
        ({"model": "absent.xml"}, "no file"),
    ],
)
def test_a_faulty_robot_is_refused_before_any_training(options, message):
    with pytest.raises(epic_rl.InputError) as refusal:
        epic_rl.train(arm(**options), settings=TINY, out="run")
    assert message in str(refusal.value)
    assert not Path("run").exists()


@pytest.mark.slow
def test_the_quadruped_passes_its_check():
    family = EXAMPLES / "quadruped" / "quadruped.toml"
    assert epic_rl.check(family, settings={"family.horizon": 150, "train.workers": 0})["warnings"] == []
