"""A robot from an MJCF file, and [family.physics] on it and on Gymnasium's own."""

import shutil
from pathlib import Path

import carts
import gymnasium
import mujoco
import numpy as np
import pytest
from helpers import EXAMPLES, IN_PROCESS, REPEATABLE, SEEDS, built, contents, interrupted, policies_of

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.envs.family import Family
from epic_rl.envs.robots.builtin import HalfCheetah, Hopper
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.policies.posterior import initial_posterior
from epic_rl.rollouts.simulators import local_simulator, simulator_for, training_simulator

TINY = IN_PROCESS | {"policy.hidden": [4], "train.tasks": 10, "train.draws": 1, "measures.probes": 0}


def arm(task=carts.Reach, xml=carts.ARM, **family):
    Path("arm.xml").write_text(xml)
    return {"family": {"model": "arm.xml", "task": task, "horizon": 40, "return_range": [0, 40]} | family}


def states(model, data, step, steps=60):
    rng, found = np.random.default_rng(0), []
    for _ in range(steps):
        step(rng.uniform(-1, 1, model.nu))
        found.append(np.concatenate([data.qpos, data.qvel]))
    return np.array(found)


def by_hand(xml, like):
    """The trajectory of a plain MuJoCo model, from the state that `like` is in."""
    model = mujoco.MjModel.from_xml_string(xml)
    data = mujoco.MjData(model)
    data.qpos, data.qvel = like.data.qpos, like.data.qvel

    def step(action):
        data.ctrl = action
        mujoco.mj_step(model, data, like.frame_skip)

    return states(model, data, step)


@pytest.mark.parametrize(
    ("key", "change", "old", "new"),
    [
        (
            "body.base.mass",
            {"add": 1},
            'mass="2" diaginertia="0.02 0.03 0.04"',
            'mass="3" diaginertia="0.03 0.045 0.06"',
        ),
        ("body.upper.mass", {"scale": 2.5}, 'density="1000"', 'density="2500"'),
        ("body.base.inertia", {"scale": 2}, "0.02 0.03 0.04", "0.04 0.06 0.08"),
        ("body.base.inertia", {"set": [0.05, 0.03, 0.03]}, "0.02 0.03 0.04", "0.05 0.03 0.03"),
        ("body.base.com", {"add": [0.02, 0.03, 0]}, 'pos="0.01 0 0"', 'pos="0.03 0.03 0"'),
        ("body.base.com_z", {"set": 0.04}, 'pos="0.01 0 0"', 'pos="0.01 0 0.04"'),
        ("geom.hand.size", {"scale": 2}, 'size="0.05"', 'size="0.1"'),
        ("geom.upper.size", {"set": [0.05]}, 'size="0.03"', 'size="0.05"'),
        ("geom.upper.size", {"scale": 1.5}, '0 0 0 0 0 0.4" size="0.03"', '0 0 -0.1 0 0 0.5" size="0.045"'),
        ("geom.*foot*.friction", {"set": 0.15}, 'friction="0.3', 'friction="0.15'),
        ("joint.*.damping", {"scale": 3}, 'damping="0.2"', 'damping="0.6"'),
        ("joint.shoulder.armature", {"add": 0.04}, 'armature="0.01"', 'armature="0.05"'),
        ("joint.shoulder.stiffness", {"set": 4}, 'stiffness="1"', 'stiffness="4"'),
        ("joint.shoulder.frictionloss", {"set": 1}, 'frictionloss="0.1"', 'frictionloss="1"'),
        ("actuator.motor.gear", {"scale": 0.5}, 'gear="8"', 'gear="4"'),
        ("actuator.motor.gain", {"scale": 0.5}, "<motor ", '<general gainprm="0.5" '),
        ("actuator.*.kp", {"scale": 2}, 'kp="5"', 'kp="10"'),
        ("actuator.servo.kv", {"set": 0.1}, 'kv="0.5"', 'kv="0.1"'),
        ("option.gravity", {"scale": 0.5}, "-9.81", "-4.905"),
        ("option.gravity", {"set": -5}, "-9.81", "-5"),
        ("option.gravity_x", {"add": 1}, "0 0 -9.81", "1 0 -9.81"),
    ],
)
def test_each_field_gives_the_trajectory_of_xml_edited_by_hand(key, change, old, new):
    env = built(arm(physics={key: change})).unwrapped
    env.reset(seed=0)
    nominal, edited = (by_hand(xml, env) for xml in (carts.ARM, carts.ARM.replace(old, new)))
    np.testing.assert_allclose(states(env.model, env.data, env.step), edited, rtol=0, atol=1e-9)
    assert np.abs(edited - nominal).max() > 1e-4


@pytest.mark.parametrize(
    "source", [{"env": "Hopper-v5"}, {"base": "hopper-gravity", "parameters": {"gravity_scale": 1}}]
)
def test_physics_reaches_gymnasiums_robot_and_ours(source):
    physics = {"body.torso.mass": {"scale": 2}, "geom": {"foot_geom": {"size": {"set": [0.07]}}}}
    env = built({"family": source | {"physics": physics}}).unwrapped
    env.reset(seed=0)
    xml = Path(Hopper.path()).read_text().replace('name="torso_geom"', 'name="torso_geom" density="2000"')
    edited = by_hand(xml.replace('size="0.06 ', 'size="0.07 '), env)[:20]
    np.testing.assert_allclose(states(env.model, env.data, env.step, 20), edited, rtol=0, atol=1e-9)


def test_a_payload_adds_to_a_total_mass_that_the_file_sets():
    env = built({"family": {"base": "halfcheetah-gravity", "physics": {"body.torso.mass": {"add": 3}}}})
    assert "settotalmass" in Path(HalfCheetah.path()).read_text()
    assert env.unwrapped.model.body_mass.sum() == pytest.approx(17)


def test_an_environment_that_edits_its_own_model_is_not_silently_reset():
    def heavier():
        env = gymnasium.make("Hopper-v5")
        env.unwrapped.model.body_mass[1] *= 2
        return env

    with pytest.raises(epic_rl.InputError, match="changes its model's body_mass"):
        built({"family": {"factory": heavier, "horizon": 5, "physics": {"option.gravity": {"scale": 2}}}})


def test_pushes_have_the_stated_size_and_rate():
    xml = carts.ARM.replace("-9.81", "0").replace('pos="0 0 0.1"', 'pos="0 0 9"')
    env = built(arm(xml=xml, physics={"body.base.push": {"set": 2}, "option.push_interval": {"set": 0.1}}))
    env.reset(seed=0)
    model, data, velocities = env.unwrapped.model, env.unwrapped.data, []
    for _ in range(1500):
        env.step(np.zeros(2))
        mujoco.mj_forward(model, data), mujoco.mj_subtreeVel(model, data)
        velocities.append(data.subtree_linvel[1].copy())
    jumps = np.linalg.norm(np.diff(velocities, axis=0), axis=1)
    assert 110 < np.sum(jumps > 0.1) < 175
    assert 1.9 < jumps.max() < 2.05


def test_the_batch_plays_what_single_environments_do():
    varied = {"physics": {"body.base.mass": {"scale": {"uniform": [1, 2]}}, "body.base.push": {"set": 0.3}}}
    varied["physics"]["option.push_interval"] = {"set": 0.05}
    varied["effects"] = {"action_delay": {"choice": [0, 2]}, "observation_delay": 1}
    varied["effects"] |= {"observation_noise": 0.01, "action_noise": 0.1}
    config = resolve(arm(parameters={"goal": {"uniform": [-1, 1]}}, **varied), {"policy.action_std": 2})[0]
    family = Family(config.family)
    policies = policies_of(initial_posterior(config.policy.build(*family.any_spaces()), 0), 8)
    specs = [EpisodeSpec(family.stream.task(SEEDS, index), SEEDS) for index in range(8)]
    batch = training_simulator(family, simulator_for(family, 0), 2).play(specs, policies, True)
    alone, batch = local_simulator(family).play(specs, policies), batch.blanked_past_the_end()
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


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"physics": {"body.bsae.mass": {"scale": 2}}}, "Did you mean 'base'"),
        ({"physics": {"geom.*toe*.friction": {"set": 1}}}, "matches nothing"),
        ({"physics": {"body.bsae.push": {"set": 1}}}, "Did you mean 'base'"),
        ({"physics": {"body.base.mas": {"scale": 2}}}, "Did you mean 'mass'"),
        ({"physics": {"bodies.base.mass": {"scale": 2}}}, "Did you mean 'body'"),
        ({"physics": {"body.base.mass": {"scal": 2}}}, "Did you mean 'scale'"),
        ({"physics": {"body.base.mass": {"uniform": [1, 2]}}}, "needs scale, add or set"),
        ({"physics": {"body.base.mass": {"set": "heavy"}}}, "must be a number"),
        ({"physics": {"body.base.mass": {"add": {"uniform": [-2.001, 9]}}}}, "impossible"),
        ({"physics": {"body.base.inertia": {"set": [1, 0.1, 0.1]}}}, "A + B >= C"),
        ({"physics": {"body.base.mass": {"set": [1, 2]}}}, "cannot take 2"),
        ({"physics": {"actuator.motor.kp": {"set": 1}}}, "has no kp"),
        ({"parameters": {"gaol": 1}}, "Did you mean 'family.parameters.goal'"),
        ({"task": carts.Column}, "Column.reward must give one number"),
        ({"task": carts.Scalar}, "Scalar.terminated must give"),
        ({"task": carts.Flat}, "Flat.observe must give a row"),
        ({"task": carts.Mixed}, "alone and in a batch"),
        ({"task": carts.Misspelt}, "Did you mean 'xpos'"),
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
    assert epic_rl.check(family, settings={"family.horizon": 300, "train.workers": 0})["warnings"] == []
