"""A model's files are the ones that MuJoCo's compiler reads."""

import shutil
from pathlib import Path

import mujoco
import pytest

import epic_rl
from epic_rl.envs.robots.mjcf import model_files

MESH = "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 2 3 4\nf 1 4 3\n"
INCLUDING = '<mujoco><include file="hand/hand.xml"/></mujoco>'
ATTACHING = """<mujoco><asset><model name="hand" file="hand/hand.xml"/></asset>
<worldbody><attach model="hand" body="palm" prefix="left_"/></worldbody></mujoco>"""


def hand(mesh, compiler=""):
    return f"""<mujoco><compiler {compiler}/><asset><mesh name="tip" file="{mesh}"/></asset>
<worldbody><body name="palm"><geom type="mesh" mesh="tip"/></body></worldbody></mujoco>"""


LAYOUTS = {
    "beside the scene": {"scene.xml": INCLUDING, "hand/hand.xml": hand("tip.obj"), "tip.obj": MESH},
    "beside the include": {"scene.xml": INCLUDING, "hand/hand.xml": hand("tip.obj"), "hand/tip.obj": MESH},
    "attached": {
        "scene.xml": ATTACHING,
        "hand/hand.xml": hand("tip.obj", 'meshdir="m"'),
        "hand/m/tip.obj": MESH,
    },
    "stripped": {"scene.xml": hand("C:/cad/tip.obj", 'strippath="true" assetdir="a"'), "a/tip.obj": MESH},
    "stripped, with a namesake": {
        "scene.xml": hand("old/tip.obj", 'strippath="true"'),
        "old/tip.obj": MESH.replace(".1", ".2"),
        "tip.obj": MESH,
    },
}


def written(layout):
    root = Path("robot").resolve()
    for name, content in LAYOUTS[layout].items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_listed_files_alone_compile_to_the_same_model(layout):
    root = written(layout)
    mass = mujoco.MjModel.from_xml_path(str(root / "scene.xml")).body_mass[1]
    for file in model_files(str(root / "scene.xml")):
        copy = Path("copy") / file.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    shutil.rmtree(root)
    assert mujoco.MjModel.from_xml_path(str(Path("copy/scene.xml").resolve())).body_mass[1] == mass


@pytest.mark.parametrize("lost", ["tip.obj", "hand/hand.xml"])
def test_a_missing_file_is_named(lost):
    root = written("beside the scene")
    (root / lost).unlink()
    with pytest.raises(epic_rl.InputError, match=lost):
        model_files(str(root / "scene.xml"))
