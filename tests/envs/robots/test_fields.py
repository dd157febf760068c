"""What a robot's rules read is MuJoCo's own value, in the batch and in a single environment alike."""

from pathlib import Path

import carts
import mujoco
import numpy as np
import pytest
from generated_robots import GeneratedRobot
from gymnasium.spaces import Box
from helpers import built

import epic_rl
from epic_rl.envs.robots.batch import RobotBatch
from epic_rl.envs.robots.env import RobotTask
from epic_rl.envs.robots.fields import READABLE
from epic_rl.envs.robots.rules import RobotSource

ALL_FIELDS = [name for name in dir(mujoco.MjData) if not name.startswith("_")]
NOMINAL = {"parameters": {}, "physics": {}, "effects": {}}
STEPS = 4


def source_of(robot, xml):
    path = Path("model.xml").resolve()
    path.write_text(xml)
    return RobotSource(robot, str(path), version=xml)


def reader_of(*names):
    class Reader(carts.Idle):
        substeps = 3
        fields = names

        def observe(self, data):
            return np.hstack([getattr(data, name).reshape(len(data.qpos), -1) for name in names])

    return Reader


def seen_alone(source, actions):
    env = RobotTask(source)
    return np.array([env.reset(seed=0)[0], *(env.step(action)[0] for action in actions)], float)


def seen_in_a_batch(source, actions):
    """The lane beside it gets other actions, and shares its thread."""
    batch = RobotBatch(source, [NOMINAL] * 2, threads=1)
    return np.array([batch.reset([0, 1]), *(batch.step(np.array([-a, a]))[0] for a in actions)])[:, 1]


def true_states(xml, actions):
    """Each is worked out on a copy, so the steps themselves are plain mj_step."""
    model = mujoco.MjModel.from_xml_string(xml)
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    states = []
    for action in [None, *actions]:
        if action is not None:
            data.ctrl = action
            mujoco.mj_step(model, data, 3)
        state = mujoco.MjData(model)
        mujoco.mj_copyData(state, model, data)
        for name in ("forward", "subtreeVel", "rnePostConstraint", "energyPos", "energyVel"):
            getattr(mujoco, f"mj_{name}")(model, state)
        states.append(state)
    return states


def random_actions(xml):
    return np.random.default_rng(0).uniform(0, 1, (STEPS, mujoco.MjModel.from_xml_string(xml).nu))


def assert_true(xml, names, states, actions):
    source = source_of(reader_of(*names), xml)
    expected = [np.hstack([np.ravel(getattr(state, name)) for name in names]) for state in states]
    for seen in (seen_alone, seen_in_a_batch):
        np.testing.assert_allclose(seen(source, actions), expected, rtol=1e-9, atol=1e-9, err_msg=str(names))


def test_each_field_of_mjdata_is_true_when_listed_alone_or_is_refused_by_name():
    xml = GeneratedRobot(0).xml
    actions = random_actions(xml)
    states = true_states(xml, actions)
    assert states[-1].ncon > 0
    for name in ALL_FIELDS:
        if name in READABLE:
            assert_true(xml, [name], states, actions)
            continue
        source = source_of(reader_of(name), xml)
        with pytest.raises(epic_rl.InputError, match=f"Reader.fields cannot have '{name}'"):
            RobotTask(source)
    assert READABLE.issubset(ALL_FIELDS)


@pytest.mark.parametrize(("seed", "integrator"), [(1, "Euler"), (2, "RK4"), (3, "implicit")])
def test_all_fields_are_true_together(seed, integrator):
    xml = GeneratedRobot(seed).xml.replace("implicitfast", integrator)
    actions = random_actions(xml)
    assert_true(xml, sorted(READABLE), true_states(xml, actions), actions)


def test_a_sensor_that_needs_no_forces_is_true():
    xml = GeneratedRobot(0).xml.replace('<accelerometer site="thruster"/>', "")
    actions = random_actions(xml)
    assert_true(xml, ["sensordata"], true_states(xml, actions), actions)


KEYED = """<mujoco><worldbody>
<body name="target" mocap="true" pos="1 0 0"><geom size="0.01" contype="0" conaffinity="0"/></body>
<body><joint name="j"/><geom size="0.1"/></body></worldbody>
<actuator><intvelocity joint="j" actrange="-2 2" ctrlrange="-1 1"/></actuator>
<keyframe><key qpos="0.1" act="0.2" ctrl="0.3" mpos="4 0 0" time="5"/><key name="late" qpos="0.6" act="0.7"/>
</keyframe></mujoco>"""


class Start(carts.Idle):
    fields = ("act", "xpos", "mocap_pos", "time")

    def observe(self, data):
        return np.column_stack([data.qpos, data.act, data.ctrl, data.xpos[:, 1, 0], data.time])


class Shaken(Start):
    def start(self, model, rng):
        qpos, qvel = super().start(model, rng)
        qpos += 1
        return qpos, qvel


class Late(Start):
    keyframe = "late"


class AtRest(Start):
    keyframe = None

    def edit(self, spec, task):
        spec.body("target").pos[0] = 2


class Aiming(Start):
    def begin(self, data):
        data.mocap_pos[:, 0, 0] = 9


@pytest.mark.parametrize(
    ("robot", "first"),
    [
        (Start, [0.1, 0.2, 0.3, 4, 5]),
        (Shaken, [1.1, 0.2, 0.3, 4, 5]),
        (Late, [0.6, 0.7, 0, 1, 0]),
        (AtRest, [0, 0, 0, 2, 0]),
        (Aiming, [0.1, 0.2, 0.3, 9, 5]),
    ],
)
def test_an_episode_starts_from_the_whole_keyframe(robot, first):
    for seen in (seen_alone, seen_in_a_batch):
        assert seen(source_of(robot, KEYED), []).tolist() == [pytest.approx(first)]


def test_each_lane_has_its_own_tasks_mocap_pose_and_step_length():
    class Varied(carts.Idle):
        keyframe = None
        fields = ("mocap_pos",)
        parameters = {"size": 1.0}  # noqa: RUF012

        def edit(self, spec, task):
            spec.body("target").pos[0] = task["size"]
            spec.option.timestep = task["size"] / 100

        def observe(self, data):
            return np.column_stack([data.mocap_pos[:, 0, 0], np.ones(len(data.qpos)) * data.dt])

    source = source_of(Varied, KEYED)
    batch = RobotBatch(source, [NOMINAL | {"parameters": {"size": size}} for size in (2, 3)], threads=1)
    assert batch.reset([0, 1]).tolist() == [[2, 0.02], [3, 0.03]]
    assert RobotTask(source, size=3).reset()[0].tolist() == [3, 0.03]


LIMITED = """<mujoco><compiler angle="radian"/><worldbody><body>
<joint name="j" {}/><geom size="0.1"/></body></worldbody>
<actuator><{} name="it" joint="j"/></actuator></mujoco>"""


@pytest.mark.parametrize(
    ("joint", "actuator", "reach"),
    [
        ("", 'motor ctrlrange="0 0.5" forcerange="-40 40"', (0, 0.5)),
        ("", 'motor forcerange="-30 40" gear="5"', (-30, 40)),
        ("", 'general gainprm="-2" forcerange="-30 40"', (-20, 15)),
        ('actuatorfrcrange="-60 60"', 'motor gear="3"', (-20, 20)),
        ('range="-2.5 0.2"', 'position kp="70" gear="2" forcerange="-9 9"', (-5, 1)),
        ('range="0 2"', 'general biastype="affine" gainprm="1" biasprm="0 -100"', (-1, 200)),
        ("", 'position kp="70" forcerange="-9 9"', None),
        ("", "motor", None),
    ],
)
def test_actions_reach_the_limits_that_the_file_gives(joint, actuator, reach):
    source = source_of(carts.Idle, LIMITED.format(joint, actuator))
    weaker = NOMINAL | {"physics": {"actuator.it.gain": {"scale": 0.5}, "actuator.it.gear": {"scale": 0.5}}}
    for space in (RobotTask(source).action_space, RobotBatch(source, [weaker], threads=1).action_space):
        assert (*space.low, *space.high) == (reach or (-1, 1))
    assert source.unbounded_actuators() == ([] if reach else ["it"])


def test_a_stated_range_serves_every_actuator_that_has_none():
    family = carts.arm(default_ctrlrange=[-0.5, 7])
    assert built(family).action_space == Box(np.float32([-1, -0.5]), np.float32([1, 7]))


def test_a_class_that_maps_its_actions_keeps_them_within_one():
    class Mapped(carts.Idle):
        def control(self, data):
            return 40 * data.action

    source = source_of(Mapped, LIMITED.format("", 'motor forcerange="-40 40"'))
    assert RobotTask(source).action_space.high.tolist() == [1]
