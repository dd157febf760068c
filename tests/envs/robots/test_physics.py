"""[family.physics] gives the model that MuJoCo compiles from the file edited by hand."""

from pathlib import Path

import carts
import gymnasium
import mujoco
import numpy as np
import pytest
from generated_robots import GeneratedRobot
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from helpers import built

import epic_rl
from epic_rl.envs.robots import physics
from epic_rl.envs.robots.builtin import HalfCheetah, Hopper
from epic_rl.envs.robots.changes import changes_of

pytestmark = pytest.mark.filterwarnings("ignore:.*settotalmass")

_EMPTY = mujoco.MjModel.from_xml_string("<mujoco/>")
ARRAYS = [name for name in dir(_EMPTY) if isinstance(getattr(_EMPTY, name), np.ndarray)]


def edited(xml, changes, textured=True):
    path = Path("model.xml").resolve()
    path.write_text(xml)
    return physics.compiled_with(str(path), xml, changes_of(changes), textured=textured)


def differences(model, xml):
    expected = mujoco.MjModel.from_xml_string(xml)
    pairs = {name: (getattr(model, name), getattr(expected, name)) for name in ARRAYS}
    pairs["gravity"] = model.opt.gravity, expected.opt.gravity
    pairs["meaninertia"] = np.array(model.stat.meaninertia), np.array(expected.stat.meaninertia)
    return [
        name
        for name, (ours, theirs) in pairs.items()
        if not np.array_equal(ours, theirs)
        and not (ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-7, atol=1e-9))
    ]


@pytest.mark.parametrize("seed", range(5))
def test_every_field_of_a_generated_model_equals_the_edit_by_hand(seed):
    robot = GeneratedRobot(seed)
    wrong = {}
    for key in robot.keys:
        by_hand = GeneratedRobot(seed, key, factor=1.25).xml
        assert by_hand != robot.xml
        if found := differences(edited(robot.xml, {key: {"scale": 1.25}}), by_hand):
            wrong[key] = found
    assert wrong == {}


@pytest.mark.parametrize("seed", range(5, 15))
def test_edits_that_change_nothing_leave_a_generated_model_alone(seed):
    fields = {
        "body.*": ("mass", "inertia", "com"),
        "geom.*": ("size", "friction"),
        "joint.*": ("damping", "stiffness", "armature", "frictionloss"),
        "actuator.*": ("kp", "kv"),
        "actuator.[!d]*": ("gain",),
    }
    neutral = {"scale": 1} if seed % 2 else {"add": 0}
    nothing = {f"{parts}.{name}": neutral for parts, names in fields.items() for name in names}
    xml = GeneratedRobot(seed).xml
    assert differences(edited(xml, nothing), xml) == []


def test_leaving_the_textures_out_changes_no_physics():
    xml = GeneratedRobot(0).xml
    changed = differences(edited(xml, {}, textured=False), xml)
    assert [name for name in changed if not name.startswith(("tex_", "mat_", "name", "_sizes"))] == []


def slider(
    joint="", geom='size="0.1" mass="2"', actuator='<motor name="it" joint="x"/>', head="", inertial=""
):
    return f"""<mujoco>{head}<worldbody><geom name="floor" type="plane" size="1 1 1"/>
<body name="cart"><joint name="x" type="slide" {joint}/><geom name="foot" {geom}/><site name="s"/>
{inertial}</body>
</worldbody><actuator>{actuator}</actuator></mujoco>"""


def actuated(element, attributes):
    target = "" if "site" in attributes else 'joint="x"'
    return slider(actuator=f'<{element} name="it" {target} {attributes}/>')


def paired(friction, floor=1, foot=1):
    pair = f'<contact><pair geom1="floor" geom2="foot" friction="{friction}"/></contact>'
    xml = slider(head=pair, geom=f'size="0.1" friction="{foot}"')
    return xml.replace('type="plane"', f'type="plane" friction="{floor}"')


def inertial(numbers):
    return slider(inertial=f'<inertial pos="0 0 0" {numbers}/>')


MUSCLE = 'lengthrange="-1 1"'
GRIPPER = 'biastype="affine" gainprm="{}" biasprm="{} {} -1"'
HAND_EDITS = {
    "sets, then scales, then adds": (
        slider('damping="9"'),
        {"joint.x.damping": {"add": 1, "scale": 3, "set": 2}},
        slider('damping="7"'),
    ),
    "a set inertia is kept when the mass changes": (
        inertial('mass="1" diaginertia="1 1 1"'),
        {"body.cart.mass": {"add": 1}, "body.cart.inertia": {"set": [5, 4, 3]}},
        inertial('mass="2" diaginertia="5 4 3"'),
    ),
    "a list sets the principal moments of a full inertia": (
        inertial('mass="1" fullinertia="3 3 3 1 0 0"'),
        {"body.cart.inertia": {"set": [5, 4, 3]}},
        inertial('mass="1" fullinertia="4 4 4 1 0 0"'),
    ),
    "a sphere has one size": (slider(), {"geom.foot.size": {"add": 0.1}}, slider(geom='size="0.2" mass="2"')),
    "a list changes the radius alone": (
        slider(geom='type="capsule" size="0.1" fromto="0 0 0 1 1 0"'),
        {"geom.foot.size": {"set": [0.2]}},
        slider(geom='type="capsule" size="0.2" fromto="0 0 0 1 1 0"'),
    ),
    "a springdamper follows the mass, and then its damping is set": (
        slider('springdamper="0.5 1"'),
        {"body.cart.mass": {"set": 4}, "joint.x.damping": {"set": 3}},
        slider('stiffness="16" damping="3"', geom='size="0.1" mass="4"'),
    ),
    "a damping ratio follows kp, and then kv is added to": (
        actuated("position", 'kp="2" dampratio="1"'),
        {"actuator.it.kp": {"set": 8}, "actuator.it.kv": {"add": 1}},
        actuated("position", 'kp="8" kv="9"'),
    ),
    "a servo that was off": (
        actuated("position", 'kp="0" kv="1"'),
        {"actuator.it.kp": {"set": 8}},
        actuated("position", 'kp="8" kv="1"'),
    ),
    "a gripper's kp is its stiffness": (
        actuated("general", GRIPPER.format(0.5, 2, -100)),
        {"actuator.it.kp": {"set": 300}},
        actuated("general", GRIPPER.format(1.5, 6, -300)),
    ),
    "a muscle's automatic force": (
        actuated("muscle", MUSCLE),
        {"actuator.it.gain": {"set": 50}},
        actuated("muscle", f'{MUSCLE} force="50"'),
    ),
    "newtons added to that force": (
        actuated("muscle", f'{MUSCLE} scale="100"'),
        {"actuator.it.gain": {"add": 100}},
        actuated("muscle", f'{MUSCLE} scale="150"'),
    ),
    "a thruster's gear": (
        actuated("motor", 'site="s" gear="0 0 1"'),
        {"actuator.it.gear": {"set": 4}},
        actuated("motor", 'site="s" gear="0 0 4"'),
    ),
    "a pattern for kp passes over a velocity servo": (
        slider(actuator='<position joint="x" kp="2"/><velocity joint="x" kv="3"/>'),
        {"actuator.*.kp": {"scale": 2}},
        slider(actuator='<position joint="x" kp="4"/><velocity joint="x" kv="3"/>'),
    ),
    "a pair changes once for both geoms": (
        paired("1 0.6"),
        {"geom.*.friction": {"scale": 0.5}},
        paired("0.5 0.3", floor=0.5, foot=0.5),
    ),
    "a pair takes the larger of two changes": (
        paired("1 1"),
        {"geom.floor.friction": {"set": 0.4}, "geom.foot.friction": {"set": 0.2}},
        paired("0.4 0.4", floor=0.4, foot=0.2),
    ),
    "a pair's spinning and rolling": (
        paired("1 1"),
        {"geom.foot.friction": {"set": [0.3, 0.2, 0.1]}},
        paired("0.3 0.3 0.2 0.1 0.1", foot="0.3 0.2 0.1"),
    ),
    "a payload adds to a total mass, and damping follows": (
        slider('springdamper="0.5 1"', head='<compiler settotalmass="20"/>'),
        {"body.cart.mass": {"add": 5}},
        slider('springdamper="0.5 1"', head='<compiler settotalmass="25"/>'),
    ),
    "one number sets gravity's z": (
        slider(head='<option gravity="1 0 -9"/>'),
        {"option.gravity": {"set": -5}, "option.gravity_y": {"add": 2}},
        slider(head='<option gravity="1 2 -5"/>'),
    ),
}


@pytest.mark.parametrize("name", HAND_EDITS)
def test_an_edit_equals_the_one_by_hand(name):
    xml, changes, by_hand = HAND_EDITS[name]
    assert differences(edited(xml, changes), by_hand) == []
    assert differences(edited(xml, {}), by_hand) != []


def test_an_attached_model_is_edited_under_its_own_compiler():
    part = """<mujoco><compiler inertiafromgeom="true" angle="radian"/><worldbody><body name="arm"><joint/>
<geom type="box" size=".1 .2 .3" euler="1 0 0" density="{}"/></body></worldbody></mujoco>"""
    scene = """<mujoco><asset><model name="part" file="{}"/></asset>
<worldbody><attach model="part" body="arm" prefix="left_"/></worldbody></mujoco>"""
    Path("light.xml").write_text(part.format(100))
    Path("heavy.xml").write_text(part.format(300))
    model = edited(scene.format("light.xml"), {"body.left_arm.mass": {"scale": 3}})
    assert differences(model, scene.format(Path("heavy.xml").resolve())) == []


def test_an_edit_that_would_disturb_the_users_model_is_refused(monkeypatch):
    write_out_ends = physics._write_out_ends

    def misplacing(geom):
        write_out_ends(geom)
        geom.pos[0] += 1e-3

    monkeypatch.setattr(physics, "_write_out_ends", misplacing)
    changes = {"geom.foot.size": {"set": 0.2}}
    assert edited(slider(), changes).geom_size[1, 0] == 0.2
    with pytest.raises(epic_rl.InputError, match=r"geom\.foot\.size cannot be applied .* changes body_ipos"):
        edited(slider(geom='type="capsule" size="0.1" fromto="0 0 0 1 0 0"'), changes)


DC_MOTOR = '<motor joint="x"/><dcmotor name="dc" joint="x" resistance="1" motorconst="1 1"/>'


@pytest.mark.parametrize(
    ("xml", "key", "change", "message"),
    [
        (carts.ARM, "body.bsae.mass", {"scale": 2}, "Did you mean 'base'"),
        (carts.ARM, "geom.*toe*.friction", {"set": 1}, "matches nothing"),
        (carts.ARM, "body.base.mas", {"scale": 2}, "Did you mean 'mass'"),
        (carts.ARM, "bodies.base.mass", {"scale": 2}, "Did you mean 'body'"),
        (carts.ARM, "body.mass", {"scale": 2}, "kind.name.field"),
        (carts.ARM, "body.base.mass", {"scal": 2}, "Did you mean 'scale'"),
        (carts.ARM, "body.base.mass", {"set": "heavy"}, "must be a number"),
        (carts.ARM, "body.base.mass", {"add": -2.5}, "impossible"),
        (carts.ARM, "body.base.inertia", {"set": [1, 0.1, 0.1]}, "A + B >= C"),
        (carts.ARM, "body.base.mass", {"set": [1, 2]}, "cannot take 2"),
        (carts.ARM, "body.base.com_x", {"set": [1, 2]}, "cannot take 2"),
        (carts.ARM, "actuator.motor.kp", {"set": 1}, "has no kp"),
        (carts.ARM, "joint.root.damping", {"set": 1}, "has no damping"),
        (slider(actuator=DC_MOTOR), "actuator.*.gain", {"scale": 2}, "gain of 'dc'"),
        (actuated("motor", 'site="s" gear="0 0 1 0 0 1"'), "actuator.it.gear", {"set": 2}, "needs a list"),
        (paired("0.1 0.1"), "geom.foot.friction", {"add": -0.5}, "friction of the pair"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_change_that_cannot_be_made_is_refused_by_name(xml, key, change, message):
    with pytest.raises(epic_rl.InputError) as refusal:
        edited(xml, {key: change})
    assert message in str(refusal.value)


class HopperWithPart(HopperEnv):
    def __init__(self):
        super().__init__()
        self.part = {"model": self.model, "data": self.data}

    def do_simulation(self, ctrl, n_frames):
        self.part["data"].ctrl = ctrl
        mujoco.mj_step(self.part["model"], self.part["data"], n_frames)


@pytest.mark.parametrize(
    "source",
    [
        {"env": "Hopper-v5"},
        {"factory": HopperWithPart, "horizon": 20},
        {"base": "hopper-gravity", "parameters": {"gravity_scale": 1}},
    ],
)
def test_physics_reaches_gymnasiums_robot_and_ours(source):
    changes = {"body.torso.mass": {"scale": 2}, "geom": {"foot_geom": {"size": {"set": [0.07]}}}}
    env = built({"family": source | {"physics": changes}}).unwrapped
    env.reset(seed=0)
    xml = Path(Hopper.path()).read_text().replace('name="torso_geom"', 'name="torso_geom" density="2000"')
    model = mujoco.MjModel.from_xml_string(xml.replace('size="0.06 ', 'size="0.07 '))
    data = mujoco.MjData(model)
    data.qpos = env.data.qpos
    data.qvel = env.data.qvel
    for action in np.random.default_rng(0).uniform(-1, 1, (20, 3)):
        env.step(action)
        data.ctrl = action
        mujoco.mj_step(model, data, env.frame_skip)
    np.testing.assert_allclose(env.data.qpos, data.qpos, rtol=0, atol=1e-9)


def test_a_payload_leaves_the_other_bodies_their_share_of_a_total_mass():
    assert "settotalmass" in Path(HalfCheetah.path()).read_text()
    env = built({"family": {"base": "halfcheetah-gravity", "physics": {"body.torso.mass": {"add": 3}}}})
    expected = mujoco.MjModel.from_xml_path(HalfCheetah.path()).body_mass + 3 * np.eye(8)[1]
    assert env.unwrapped.model.body_mass == pytest.approx(expected)


@pytest.mark.parametrize("array", ["body_mass", "qpos0"])
def test_an_environment_that_edits_its_own_model_is_not_silently_reset(array):
    def altered():
        env = gymnasium.make("Hopper-v5")
        getattr(env.unwrapped.model, array)[1] *= 2
        return env

    with pytest.raises(epic_rl.InputError, match=f"changes its model's {array}"):
        built({"family": {"factory": altered, "horizon": 5, "physics": {"option.gravity": {"scale": 2}}}})


def test_pushes_have_the_stated_size_and_rate():
    xml = carts.ARM.replace("-9.81", "0").replace('pos="0 0 0.1"', 'pos="0 0 9"')
    env = built(
        carts.arm(xml=xml, physics={"body.base.push": {"set": 2}, "option.push_interval": {"set": 0.1}})
    )
    env.reset(seed=0)
    model = env.unwrapped.model
    data = env.unwrapped.data
    velocities = []
    for _ in range(1500):
        env.step(np.zeros(2))
        mujoco.mj_subtreeVel(model, data)
        velocities.append(data.subtree_linvel[1].copy())
    jumps = np.linalg.norm(np.diff(velocities, axis=0), axis=1)
    assert 110 < np.sum(jumps > 0.1) < 175
    assert 1.9 < jumps.max() < 2.05
