"""Files that are written together appear together, wherever the writing stops."""

import shutil
from pathlib import Path

import pytest

from epic_rl.files import drafts

FILES = {"table.csv": b"1", "model/meshes/leg.stl": b"2", "mark.json": b"3"}


def listing(folder):
    paths = Path(folder).rglob("*")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()}


@pytest.mark.parametrize("moves", range(4))
def test_a_failure_or_a_kill_leaves_all_the_files_or_none(monkeypatch, moves):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    moved = []

    def move(source, target):
        if len(moved) < moves:
            moved.append(source.replace(target))
        if len(moved) == moves:
            shutil.copytree("out", "killed")
            raise OSError("The disk has gone")

    monkeypatch.setattr(drafts, "rename_durably", move)
    with pytest.raises(OSError, match="gone"):
        drafts.write_together(Path("out"), FILES)
    drafts.discard_draft(Path("killed"))
    expected = {"notes.txt": b"mine"} | (FILES if moves == len(FILES) else {})
    assert listing("out") == listing("killed") == expected
