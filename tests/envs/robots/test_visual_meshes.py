"""A model without its visual meshes, against the same file as MuJoCo compiles it."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

import epic_rl
from epic_rl.envs.robots.rules import RobotSource

WEDGE = "v 0 0 0\nv .3 0 0\nv 0 .2 0\nv .05 .02 .1\nf 1 3 2\nf 1 2 4\nf 2 3 4\nf 3 1 4\n"
ROBOT = """<mujoco><asset><mesh file="skin.obj"/></asset><worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <body pos="0 0 .15"><freejoint/><geom size=".05"/><site name="eye" pos="0 0 .2" zaxis="0 0 -1"/>
        <frame euler="10 0 40">
            <geom name="skin" type="mesh" mesh="skin" pos="-.1 -.05 0" euler="0 30 5" {geom}/>
        </frame></body></worldbody>{rest}</mujoco>"""
VISUAL = 'contype="0" conaffinity="0" mass="0"'


class Still(epic_rl.Robot):
    def reward(self, data):
        return data.qpos[:, 2]


class Grown(Still):
    def edit(self, spec, task):
        spec.mesh("skin").scale = [2, 1, 1]


class Solid(Still):
    def edit(self, spec, task):
        spec.geom("skin").contype = 1


def played(model):
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 300)
    return np.concatenate([data.qpos, data.sensordata, data.geom_xpos.ravel(), data.geom_xmat.ravel()])


@pytest.mark.parametrize(
    ("robot", "geom", "rest", "meshes"),
    [
        (Still, VISUAL, "", 0),
        (Still, 'mass="0"', "", 1),
        (Still, 'contype="0" conaffinity="0"', "", 1),
        (Still, VISUAL, '<contact><pair geom1="skin" geom2="floor"/></contact>', 1),
        (Still, VISUAL, '<sensor><distance geom1="skin" geom2="floor" cutoff="1"/></sensor>', 1),
        (Still, VISUAL, '<sensor><rangefinder site="eye"/></sensor>', 1),
        (Grown, VISUAL, "", 1),
        (Solid, VISUAL, "", 1),
    ],
)
def test_a_mesh_is_left_out_only_if_nothing_depends_on_it(robot, geom, rest, meshes):
    Path("skin.obj").write_text(WEDGE)
    path = Path("robot.xml").resolve()
    path.write_text(ROBOT.format(geom=geom, rest=rest))
    spec = mujoco.MjSpec.from_file(str(path))
    robot().edit(spec, {})
    source = RobotSource(robot, str(path))
    model = source.model(robot(), {})
    assert model.nmesh == meshes
    assert played(model) == pytest.approx(played(spec.compile()), abs=1e-12)
    assert source.model(robot(), {}, textured=True).nmesh == 1
