"""Every name that a released manual shows is still there, and today's manual shows only what exists."""

import inspect
import re
import shlex
import tomllib
from operator import attrgetter
from pathlib import Path

import pytest
import typer
from helpers import ROOT

import epic_rl
from epic_rl.certificates.doubts import ASSUMPTIONS
from epic_rl.cli.commands import app
from epic_rl.config.resolution import resolve

RELEASED = tomllib.loads(Path(__file__).with_name("released_names.toml").read_text())
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = {
    name: {flag for parameter in command.params for flag in parameter.opts}
    for name, command in typer.main.get_command(app).commands.items()
}


def test_the_exports_and_the_families_remain():
    assert set(RELEASED["exports"].split()) <= set(epic_rl.__all__)
    assert set(RELEASED["families"].split()) <= {each["name"] for each in epic_rl.families()["families"]}


@pytest.mark.parametrize("name", RELEASED["arguments"])
def test_the_arguments_remain_and_the_positional_ones_keep_their_places(name):
    released = RELEASED["arguments"][name].split()
    parameters = inspect.signature(attrgetter(name)(epic_rl)).parameters
    positional = [key for key, each in parameters.items() if each.kind != each.KEYWORD_ONLY and key != "self"]
    assert set(released) <= set(parameters)
    assert positional == released[: len(positional)]


def test_the_flags_remain():
    for command, released in RELEASED["flags"].items():
        assert set(released.split()) <= FLAGS[command]


def test_the_settings_remain():
    found = {}
    for method in RELEASED["methods"].split():
        for name, section in resolve("cartpole-uniform", {"train.method": method})[0].sections.items():
            found.setdefault(method if name == "learner" else name, set()).update(key for key, _ in section)
    for name, released in RELEASED["settings"].items():
        assert set(released.split()) <= found[name], name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_command_in_the_manual_has_the_flags_that_it_is_shown_with(page):
    for line in re.findall(r"^(?:\./in-venv )?epic (\w.*)", page.read_text(), re.MULTILINE):
        command, *words = shlex.split(line, comments=True)
        assert {word for word in words if word.startswith("--")} <= FLAGS[command], line


def test_the_manual_names_every_assumption():
    page = (ROOT / "docs" / "guarantees.md").read_text()
    assert [name for name in ASSUMPTIONS if f"`{name}" not in page] == []
