"""The statuses 0 and 1 are verdicts, and nothing else gives them."""

import errno
import io
import sys
from pathlib import Path

import pytest

import epic_rl
from epic_rl.cli.commands import app

CERTIFY = ["certify", "--returns", "log.csv", "--range", "0", "10", "--require"]


@pytest.fixture(autouse=True)
def _log():
    Path("log.csv").write_text("return\n" + "".join(f"{8 + row * 7 % 61 / 61}\n" for row in range(60)))


def status_on(console, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "stdout", console)
    with pytest.raises(SystemExit) as stop:
        app(list(arguments), prog_name="epic")
    return stop.value.code


@pytest.mark.parametrize("encoding", ["ascii", "cp437", "cp1252", "shift_jis"])
@pytest.mark.parametrize(("required", "status", "verdict"), [("5", 0, b"PASS"), ("9.9", 1, b"FAIL")])
def test_any_console_gets_the_verdict(monkeypatch, encoding, required, status, verdict):
    console = io.TextIOWrapper(io.BytesIO(), encoding)
    assert status_on(console, monkeypatch, *CERTIFY, required) == status
    assert verdict in console.buffer.getvalue()


def test_a_greek_letter_is_spelt_out_only_where_it_must_be(monkeypatch):
    for encoding, expected in (("cp1252", "lambda. By default"), ("utf-8", "λ. By default")):
        console = io.TextIOWrapper(io.BytesIO(), encoding)
        assert status_on(console, monkeypatch, "theory", "--help") == 0
        assert expected in console.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize("number", [errno.EPIPE, errno.ENOSPC])
def test_a_verdict_that_cannot_be_printed_is_none(monkeypatch, number):
    class Closed(io.StringIO):
        def flush(self):
            raise OSError(number, "It takes no more")

    assert status_on(Closed(), monkeypatch, *CERTIFY, "5") == 2


@pytest.mark.parametrize("error", [KeyError("key"), AssertionError(), SystemExit(0), SystemExit(1)])
def test_a_crash_exits_2_and_says_where(epic, monkeypatch, error):
    def crash():
        raise error

    monkeypatch.setattr(epic_rl, "families", crash)
    done = epic("families")
    assert (done.returncode, done.stdout) == (2, "")
    assert type(error).__name__ in done.stderr
    assert "test_exit_status.py" in done.stderr


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_result_that_cannot_be_shown_exits_2(epic, monkeypatch, flags):
    monkeypatch.setattr(epic_rl, "families", lambda: {"families": float("nan")})
    assert epic("families", *flags).returncode == 2
