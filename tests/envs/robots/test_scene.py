"""[family.scene] against the same floor and servos written in the XML."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

import epic_rl
from epic_rl.config.resolution import resolve
from epic_rl.envs.loading import load_family

ROBOT = """<mujoco><worldbody>{floor}
    <body pos="0 0 .3"><freejoint/><geom size=".1"/>
        <body><joint name="hip" axis="0 1 0" range="-40 60"/>
            <geom type="capsule" size=".03" fromto="0 0 0 .3 0 0"/></body>
        <body><joint name="tail" axis="0 1 0"/><geom type="capsule" size=".03" fromto="0 0 0 -.2 0 0"/></body>
    </body></worldbody>
    <actuator><motor joint="tail" ctrlrange="-1 1"/>{servo}</actuator></mujoco>"""
WHOLE = ROBOT.format(
    floor='<geom type="plane" size="0 0 1"/>', servo='<position joint="hip" kp="6" kv=".2" inheritrange="1"/>'
)
FAMILY = {
    "family": {
        "model": "robot.xml",
        "task": "rest:Rest",
        "horizon": 300,
        "return_range": [0, 300],
        "scene": {"floor": True, "servos": {"kp": 3, "kd": 0.2}},
        "physics": {"actuator.hip.kp": {"scale": 2}},
    }
}


def loaded(xml):
    Path("robot.xml").write_text(xml)
    Path("rest.py").write_text(
        "import epic_rl\nclass Rest(epic_rl.Robot):\n"
        "    def reward(self, data):\n        return data.qpos[:, 2]\n"
    )
    return load_family(resolve(FAMILY, {})[0].family)


def test_a_bare_file_with_a_scene_moves_as_the_whole_file_does():
    family = loaded(ROBOT.format(floor="", servo=""))
    env = family.env_factory.build(family.stream.example_tasks()[0].parameters)
    assert env.action_space.high == pytest.approx([1, np.radians(60)])
    model = mujoco.MjModel.from_xml_string(WHOLE)
    data = mujoco.MjData(model)
    env.reset(seed=0)
    data.ctrl[:] = action = np.float32([0.0, 0.5])
    for _ in range(300):
        observation = env.step(action)[0]
        mujoco.mj_step(model, data)
    assert data.ncon
    assert observation[: model.nq] == pytest.approx(data.qpos, abs=1e-5)


def test_a_second_floor_is_refused_and_so_is_a_scene_with_no_robot_file():
    with pytest.raises(epic_rl.InputError, match="has a floor already"):
        loaded(WHOLE).any_spaces()
    with pytest.raises(epic_rl.InputError, match=r"family\.scene applies only"):
        epic_rl.check({"family": {"base": "hopper-gravity", "scene": {"floor": True}}})
