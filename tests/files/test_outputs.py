"""A command replaces its own page, figure, model or video, and never another file."""

import io
import shutil
from pathlib import Path
from xml.etree import ElementTree

import av
import numpy as np
import onnx
import pytest
from helpers import FIXTURES, contents
from matplotlib.figure import Figure

import epic_rl
from epic_rl.files.outputs import write_output

RUN = FIXTURES / "format-1" / "adapted"
COMMANDS = {
    "page.html": lambda path: epic_rl.report(RUN, out=path),
    "model.onnx": lambda path: epic_rl.export(RUN, onnx=path),
    "film.mp4": lambda path: epic_rl.play(RUN, video=path),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_users_file_is_refused_and_kept(name):
    Path(name).write_text("my own work")
    with pytest.raises(epic_rl.InputError, match=f"{name} already exists"):
        COMMANDS[name](name)
    assert contents(".") == {name: b"my own work"}


@pytest.mark.parametrize("name", ["page.html", "model.onnx"])
def test_a_command_replaces_its_own_file_until_that_is_edited(name):
    Path(name).touch()
    COMMANDS[name](name)
    written = Path(name).read_bytes()
    COMMANDS[name](name)
    assert Path(name).read_bytes() == written
    Path(name).write_bytes(written[:50] + b"a note" + written[50:])
    with pytest.raises(epic_rl.InputError, match="already exists"):
        COMMANDS[name](name)


def test_a_users_figure_stops_a_report_before_it_writes_anything():
    epic_rl.report(RUN, out="page.html")
    Path("page.html").unlink()
    svg, pdf = sorted(Path("page-figures").iterdir(), reverse=True)
    svg.unlink()
    pdf.write_text("my own work")
    with pytest.raises(epic_rl.InputError, match="already exists"):
        epic_rl.report(RUN, out="page.html")
    assert contents(".") == {pdf.name: b"my own work"}


def test_a_page_and_a_model_with_no_checksum_are_known_as_ours():
    epic_rl.report(RUN, out="page.html")
    for path in [Path("page.html"), *Path("page-figures").iterdir()]:
        path.write_bytes(path.read_bytes().replace(b"Written by epic-rl", b""))
    shutil.copy(FIXTURES / "format-1" / "record" / "controller.onnx", "model.onnx")
    for name in ("page.html", "model.onnx"):
        COMMANDS[name](name)
        assert b"Written by epic-rl" in Path(name).read_bytes()


def test_a_records_controller_is_never_replaced():
    shutil.copytree(FIXTURES / "format-1" / "record", "record")
    with pytest.raises(epic_rl.InputError, match="controller of a record"):
        epic_rl.export(RUN, onnx="record/controller.onnx")


def test_the_checksum_leaves_a_model_and_a_figure_valid():
    onnx.checker.check_model(epic_rl.export(RUN, onnx="model.onnx")["onnx"])
    for kind in ("svg", "pdf"):
        drawn = io.BytesIO()
        Figure().savefig(drawn, format=kind)
        write_output(Path(f"figure.{kind}"), drawn.getvalue())
    assert ElementTree.parse("figure.svg").getroot().tag.endswith("svg")
    pdf = Path("figure.pdf").read_bytes()
    *_, keyword, offset, end = pdf.split()
    assert (keyword, pdf[int(offset) :][:4], end) == (b"startxref", b"xref", b"%%EOF")


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [("film.mp4", "h264", "yuv420p"), ("film.webm", "libvpx-vp9", "yuv420p"), ("film.gif", "gif", "rgb8")],
)
def test_the_checksum_leaves_a_videos_frames_as_they_were(name, codec, pixels):
    def frames(path):
        with av.open(path) as container:
            return [frame.to_ndarray(format="rgb24") for frame in container.decode()]

    plain = f"plain-{name}"
    with av.open(plain, "w") as container:
        stream = container.add_stream(codec, rate=10, width=16, height=16, pix_fmt=pixels)
        for shade in (0, 100, 200):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((16, 16, 3), shade, np.uint8))))
        container.mux(stream.encode())
    for _ in range(2):
        write_output(Path(name), Path(plain).read_bytes())
    np.testing.assert_array_equal(frames(name), frames(plain))


def test_an_agent_replaces_a_saved_agent_and_no_other_file():
    agent = epic_rl.Lifelong.load(shutil.copy(FIXTURES / "f17ee34" / "epic.safetensors", "agent.safetensors"))
    agent.save("agent.safetensors")
    shutil.copy(RUN / "policy.safetensors", ".")
    Path("notes.txt").write_text("my own work")
    before = contents(".")
    for name in ("policy.safetensors", "notes.txt"):
        with pytest.raises(epic_rl.InputError, match="not a saved agent"):
            agent.save(name)
    assert contents(".") == before
