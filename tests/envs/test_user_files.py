"""Which of the user's files are put down to a module, and their hashes."""

import hashlib
import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

from epic_rl.envs.contract import called
from epic_rl.envs.user_files import UserFiles
from epic_rl.user_code.imports import import_afresh

HEAD = "import importlib, json, threading\nfrom functools import cache\nfrom pathlib import Path\n"
HEAD += "import numpy as np\nHERE = Path(__file__).parent\n"
MJCF = "<mujoco><include file='parts.xml'/></mujoco>"
PARTS = "<mujoco><worldbody><geom size='1'/></worldbody></mujoco>"


@pytest.fixture(autouse=True)
def _project(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("project/assets").mkdir(parents=True)
    Path("common").mkdir()
    for name, text in {
        "project/gain.json": "1",
        "project/unused.json": "7",
        "project/law.py": "GAIN = 1",
        "common/units.py": "GAIN = 1",
        "project/assets/arm_2.xml": MJCF,
        "project/assets/parts.xml": PARTS,
    }.items():
        Path(name).write_text(text)
    np.save("project/weights.npy", np.ones(3))
    yield
    for name in ("rig", "other", "law", "units"):
        sys.modules.pop(name, None)


def write(code, name="rig"):
    Path(f"project/{name}.py").write_text(HEAD + code)


def played(name="rig"):
    """What its function gives when the package calls it, and its files."""
    module = import_afresh(name, str(Path("project").resolve()))
    files = UserFiles([name])
    return called("environment", module.gain), files


def names(files):
    return {path.name for path in files.paths()}


READ = "json.loads((HERE / 'gain.json').read_text())"
READERS = {
    "at import": (f"GAIN = {READ}\ndef gain(): return GAIN", "gain.json"),
    "twice at import": (f"GAIN = max({READ}, {READ})\ndef gain(): return GAIN", "gain.json"),
    "in a call": (f"def gain(): return {READ}", "gain.json"),
    "once, then cached": (f"@cache\ndef gain(): return {READ}", "gain.json"),
    "in a thread": (
        f"def gain():\n found = []\n thread = threading.Thread(target=lambda: found.append({READ}))\n"
        " thread.start()\n thread.join()\n return found[0]",
        "gain.json",
    ),
    "imported by name": ("def gain(): return importlib.import_module('law').GAIN", "law.py"),
    "imported from another folder": (
        "import sys\nsys.path.append(str(HERE.parent / 'common'))\nimport units\n"
        "def gain(): return units.GAIN",
        "units.py",
    ),
}


@pytest.mark.parametrize("way", READERS)
def test_an_edit_changes_the_hash_and_what_is_played_and_nothing_else_does(way):
    code, name = READERS[way]
    write(code)
    gain, files = played()
    before = files.fingerprint()
    assert (gain, names(files)) == (1, {"rig.py", name})

    Path("project/unused.json").write_text("8")
    again = played()[1]
    assert again.hash == before.hash
    assert not again.differs_from(before)

    (path,) = Path().rglob(name)
    path.write_text(path.read_text().replace("1", "2"))
    assert [Path(each).name for each in again.edited()] == [name]
    gain, edited = played()
    assert gain == 2
    assert edited.hash != before.hash
    assert edited.differs_from(before)


def test_each_file_has_its_sha256():
    write("def gain(): return np.load(HERE / 'weights.npy')")
    expected = {
        name: hashlib.sha256(Path("project", name).read_bytes()).hexdigest()[:12]
        for name in ("rig.py", "weights.npy")
    }
    assert played()[1].hashes() == expected


def test_a_model_that_mujoco_opens_counts_with_its_assets():
    load = "mujoco.MjModel.from_xml_path(str(HERE / 'assets' / f'arm_{joints}.xml'))"
    write(f"import mujoco\ndef gain(joints=2): return {load}.ngeom")
    assert set(played()[1].hashes()) == {"rig.py", "assets/arm_2.xml", "assets/parts.xml"}


def test_outputs_and_the_files_of_other_code_are_left_out():
    write("def gain():\n (HERE / 'log.txt').write_text('1')\n return (HERE / 'log.txt').read_text()")
    write(f"def gain(): return {READ}", "other")
    files = played()[1]
    assert names(played("other")[1]) == {"other.py", "gain.json"}
    Path("project/unused.json").read_text()
    assert names(files) == {"rig.py"}


def test_a_module_that_the_program_imported_first_keeps_its_data():
    write(READERS["at import"][0] + "\nif __name__ == '__main__': open('unused.json')")
    sys.path.insert(0, str(Path("project").resolve()))
    importlib.import_module("rig")
    assert names(played()[1]) == {"rig.py", "gain.json"}
    Path("project/gain.json").write_text("2")
    assert played()[0] == 2


def test_a_file_that_has_not_been_opened_yet_is_compared_on_disk():
    write(READERS["in a call"][0])
    trained = played()[1].fingerprint()
    played()
    for text, differs in (("1", False), ("2", True)):
        Path("project/gain.json").write_text(text)
        import_afresh("rig", None)
        assert UserFiles(["rig"]).differs_from(trained) == differs


def test_code_that_is_never_imported_again_gets_the_hash_of_what_it_reads_now():
    write(READERS["in a call"][0])
    module = import_afresh("rig", str(Path("project").resolve()))
    for gain in (1, 2):
        Path("project/gain.json").write_text(f"{gain}")
        files = UserFiles(["rig"])
        assert called("environment", module.gain) == gain
        assert files.hashes()["gain.json"] == hashlib.sha256(b"%d" % gain).hexdigest()[:12]
        assert files.edited() == []
