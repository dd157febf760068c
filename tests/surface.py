"""The public surface as data, read through public names alone.

`python tests/surface.py` prints it. tests/fixtures/surface.json is what the first release printed.
"""

import contextlib
import inspect
import json
import tempfile
from pathlib import Path

import gymnasium
import toys
import typer

import epic_rl
from epic_rl.cli.commands import app

TINY = {"certificate.tasks": 30, "certificate.rollouts": 1, "measures.episodes": 1, "train.workers": 0}
# Their keys are the user's own names.
OPEN_ENDED = ("parameters", "task", "failed", "inputs", "outputs")


def parameters_of(function):
    """Each parameter's position, or "keyword", and its default."""
    found = {}
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        default = "required" if parameter.default is parameter.empty else repr(parameter.default)
        found[name] = ["keyword" if parameter.kind is parameter.KEYWORD_ONLY else position, default]
    return found


def callables():
    found = {}
    for name in epic_rl.__all__:
        value = getattr(epic_rl, name)
        if not inspect.isclass(value):
            found[name] = parameters_of(value)
        elif issubclass(value, Exception):
            found[name] = {base.__name__: "base" for base in value.__mro__}
        else:
            # Users never build a policy themselves.
            found[name] = {} if name.endswith("Policy") else parameters_of(value)
            for member, part in inspect.getmembers(value, lambda part: part is not None):
                if not member.startswith("_"):
                    found[f"{name}.{member}"] = parameters_of(part) if callable(part) else {}
    return found


def commands():
    def flags(command):
        return {flag: [each.nargs, each.required] for each in command.params for flag in each.opts}

    root = typer.main.get_command(app)
    return {"": flags(root)} | {name: flags(command) for name, command in root.commands.items()}


def keys_of(value):
    if isinstance(value, dict):
        return {key: {} if key in OPEN_ENDED else keys_of(part) for key, part in value.items()}
    return keys_of(value[0]) if isinstance(value, list) and value else {}


def results():
    """What each function returns, which is what its command prints as JSON. It writes files."""
    tails = {"fail_below": 9, "quantile": 0.5, "cvar": 0.5}
    trained = epic_rl.train("cartpole-uniform", tasks=50, memory=5, horizon=10, settings=TINY, out="run")
    epic_rl.train("cartpole-uniform", tasks=5, memory=5, horizon=10, seed=1, settings=TINY, out="other")
    Path("study.toml").write_text('[study]\nfamilies = ["cartpole-uniform"]')
    agent = epic_rl.Lifelong(toys.UNIT, toys.BIT, horizon=2, return_range=(0, 2))
    paper = {"tasks": 100, "memory": 5, "horizon": 9, "kl": 1, "radius": 1, "s_min": 0.5, "epsilon": 1}
    found = {
        "families": epic_rl.families(),
        "check": epic_rl.check("cartpole-uniform", settings={"family.horizon": 10}),
        "train": trained,
        "resume": epic_rl.resume("run"),
        "evaluate": epic_rl.evaluate("run"),
        "certify": epic_rl.certify("run", **tails),
        "certify_returns": epic_rl.certify_returns(range(30), (0, 30), **tails),
        "adapt": epic_rl.adapt("run", steps=10, method="fine-tune", settings={"certificate.tasks": 2}),
        "study": epic_rl.study("study.toml", out="study", dry_run=True),
        "report": epic_rl.report("run", "other"),
        "export": epic_rl.export("run", onnx="run.onnx"),
        "play": epic_rl.play("run", video="run.gif"),
        "theory": epic_rl.theory(**paper),
        "Lifelong.learn": agent.learn(toys.Toy()),
        "Lifelong.certificates": agent.certificates,
    }
    logs = {
        path.name: dict.fromkeys(path.read_text().splitlines()[0].split(","), "column")
        for path in Path("run").glob("*.csv")
    }
    return keys_of(found) | logs


def environments():
    return {name: spec.max_episode_steps for name, spec in gymnasium.registry.items() if "epic/" in name}


PARTS = (callables, commands, results, environments)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        print(json.dumps({part.__name__: part() for part in PARTS}, sort_keys=True))
