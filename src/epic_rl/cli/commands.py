"""The commands and their flags."""

import gc
from collections.abc import Callable
from functools import partial, wraps
from importlib.metadata import version
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

import epic_rl
from epic_rl.cli import summaries
from epic_rl.cli.console import spell_out_what_cannot_be_encoded
from epic_rl.cli.running import Result, run
from epic_rl.errors import InputError
from epic_rl.methods import METHODS
from epic_rl.progress import OnProgress

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # at Python's 700, collecting takes a fifth of every import


class _App(typer.Typer):
    def __call__(self, *arguments: Any, **named: Any) -> Any:
        spell_out_what_cannot_be_encoded()  # before --help, which has Greek letters too
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        return super().__call__(*arguments, **named)


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A flag that takes several values takes all that follow it, as a shell expands logs/*.csv."""
        takes_several = {each.opts[0] for each in self.params if (each.metavar or "").endswith("...")}
        repeated: list[str] = []
        flag = ""
        for argument in args:
            if argument.startswith("-"):
                flag = argument
            elif flag in takes_several and repeated[-1] != flag:
                repeated.append(flag)
            repeated.append(argument)
        return super().parse_args(ctx, repeated)


app = _App(
    help="Lifelong reinforcement learning with guarantees that are true.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

FamilyName = Annotated[str, Argument(metavar="FAMILY|FILE.toml", help="A built-in family, or your own.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Sets = Annotated[
    list[str] | None, Option("--set", metavar="SECTION.KEY=VALUE", help="Change a setting. Repeatable.")
]
NewTasks = Annotated[int | None, Option(help="How many new tasks to play.")]
NewSeed = Annotated[int | None, Option(help="Seed of the new tasks. By default, the run's.")]
Draw = Annotated[
    str | None, Option(metavar="SEED|mean", help="One set of weights, not a fresh draw for each task.")
]
OneDraw = Annotated[str, Option(metavar="SEED|mean", help="Which set of weights.")]
Deterministic = Annotated[
    bool, Option("--deterministic", help="Take the likeliest action, not a sampled one.")
]
Actions = Annotated[
    bool | None,
    Option(
        "--deterministic/--sampled",
        help="Take the likeliest action, or a sampled one. By default, as the run's own certificate did.",
        show_default=False,
    ),
]
OtherFamily = Annotated[
    str | None, Option(metavar="FILE.toml|DIR", help="The tasks to play, if not the run's own.")
]
FixedTask = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="Hold a parameter fixed. Repeatable.")
]
ReturnsColumn = Annotated[str | None, Option(help="The file's column of returns.")]
Group = Annotated[str | None, Option(metavar="COLUMN", help="The file's column that names each machine.")]
MissingAsBroken = Annotated[
    bool, Option("--missing-as-broken", help="Count the file's empty and NaN cells as broken episodes.")
]
Assume = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="Overrule the doubt that names this assumption. Repeatable."),
]
AdaptSteps = Annotated[int | None, Option(help="First adapt to each task for this many steps.")]
AdaptMethod = Annotated[str | None, Option(metavar="sac|fine-tune", help="How to adapt.")]
WarmEpisodes = Annotated[int | None, Option(help="First play this many unscored episodes on each task.")]
Phase = Annotated[str | None, Option(metavar="NAME", help="One of family.phases, and not all of them.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Play the episodes on this Ray cluster.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder. By default, a new one in runs/.")]
Delta = Annotated[float | None, Option(help="The chance that a statement is false. Usually 0.05.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"epic-rl {version('epic-rl')}")
        raise typer.Exit


@app.callback()
def _main(
    _: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Holds the flags that come before a command."""


_JSON = Parameter(
    "as_json",
    Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, Option("--json", help="Print one JSON object.")],
)


def _command(summarise: Callable[[Result], None], work: Callable[..., Result] | None = None) -> Any:
    """The decorated function only declares flags. Those given go to the public function of its name."""

    def register(declared: Callable[..., None]) -> None:
        def call(flags: dict[str, Any], on_progress: OnProgress) -> Result:
            function = work or getattr(epic_rl, declared.__name__)
            given = {name: value for name, value in flags.items() if value is not None and value is not False}
            if "sets" in given:
                given["settings"] = _pairs(given.pop("sets"), "--set")
            if "task" in given:
                given["task"] = _pairs(given["task"], "--task")
            if "on_progress" in signature(function).parameters:
                given["on_progress"] = on_progress
            positional = [given.pop("folder")] if "folder" in given else []
            return function(*positional, **given)

        @wraps(declared)
        def command(as_json: bool, **flags: Any) -> None:
            run(partial(call, flags), summarise, as_json)

        vars(command)["__signature__"] = Signature([*signature(declared).parameters.values(), _JSON])
        app.command(cls=_Command)(command)

    return register


def _pairs(pairs: list[str], flag: str) -> dict[str, Any]:
    from epic_rl.config.layers import parse_pairs  # Pydantic would slow --help

    return parse_pairs(pairs, flag)


def _train(on_progress: OnProgress, tensorboard: bool = False, **given: Any) -> Result:
    settings = given.pop("settings", {})
    if tensorboard:
        settings["train.tensorboard"] = True
    return epic_rl.train(**given, settings=settings, on_progress=on_progress)


def _certify(folder: Path | None = None, *, on_progress: OnProgress, **given: Any) -> Result:
    if bool(folder) == ("returns" in given):
        raise InputError(
            "Give either a run folder or other controller, or --returns FILE with --family or --range."
        )
    if folder:
        _require_flags_of(epic_rl.certify, given, others_need="--returns")
        return epic_rl.certify(folder, on_progress=on_progress, **given)
    _require_flags_of(epic_rl.certify_returns, given, others_need="a run folder")
    return epic_rl.certify_returns(**given)


def _require_flags_of(function: Callable[..., Result], given: dict[str, Any], others_need: str) -> None:
    for name in given:
        if name not in signature(function).parameters:
            flag = name.removeprefix("return_").replace("_", "-")
            raise InputError(f"--{flag} applies only with {others_need}. Leave it out.")


@_command(summaries.families)
def families() -> None:
    """List the built-in task families."""


@_command(summaries.check)
def check(family: FamilyName, sets: Sets = None) -> None:
    """Try a family in seconds, before a long run."""


@_command(summaries.training, _train)
def train(
    family: FamilyName,
    method: Annotated[
        str | None,
        Option(
            help=f"One of {', '.join(METHODS)}, or your own as module:name. "
            "By default epic, or epic-adaptive for your own environment with a requirement."
        ),
    ] = None,
    tasks: Annotated[int | None, Option(help="K: tasks in the life.")] = None,
    memory: Annotated[int | None, Option(help="N: tasks in a block.")] = None,
    draws: Annotated[
        int | None, Option(help="M: draws of the weights for each task, an episode each.")
    ] = None,
    horizon: Annotated[int | None, Option(help="H: the most steps in an episode.")] = None,
    seed: Annotated[int | None, Option(help="Fixes the tasks and all other randomness.")] = None,
    preset: Annotated[
        str | None, Option(metavar="paper|certified", help="A named group of settings.")
    ] = None,
    init: Annotated[Path | None, Option(metavar="DIR", help="Start from this run's world policy.")] = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log for TensorBoard.")] = False,
    sets: Sets = None,
    out: Out = None,
    ray: Ray = None,
) -> None:
    """Train a world policy, and certify it."""


@_command(summaries.training)
def resume(
    folder: Folder,
    tasks: Annotated[int | None, Option(help="Extend the life to this many tasks in all.")] = None,
    ray: Ray = None,
) -> None:
    """Finish an interrupted run, or extend one."""


@_command(summaries.evaluation)
def evaluate(
    folder: Folder,
    tasks: NewTasks = None,
    task: FixedTask = None,
    seed: NewSeed = None,
    draw: Draw = None,
    deterministic: Actions = None,
    family: OtherFamily = None,
    adapt_steps: AdaptSteps = None,
    adapt_method: AdaptMethod = None,
    warm_episodes: WarmEpisodes = None,
    episodes: Annotated[int | None, Option(help="Episodes on each task, if not one.")] = None,
    log: Annotated[Path | None, Option(metavar="FILE.csv", help="Write a row for each step.")] = None,
    phase: Phase = None,
) -> None:
    """Measure the mean return on new tasks."""


@_command(summaries.certification, _certify)
def certify(
    folder: Annotated[
        Path | None,
        Argument(metavar="[DIR|FILE|module:name]", help="A run, an ONNX or C file, or your own code."),
    ] = None,
    tasks: NewTasks = None,
    delta: Delta = None,
    seed: NewSeed = None,
    draw: Draw = None,
    deterministic: Actions = None,
    family: OtherFamily = None,
    adapt_steps: AdaptSteps = None,
    adapt_method: AdaptMethod = None,
    warm_episodes: WarmEpisodes = None,
    fail_below: Annotated[float | None, Option(help="A return below this is a failure.")] = None,
    fail_on_termination: Annotated[
        bool, Option("--fail-on-termination", help="So is a termination.")
    ] = False,
    fail_cost_above: Annotated[float | None, Option(help="So is a total cost above this.")] = None,
    fail_unless_success: Annotated[
        bool, Option("--fail-unless-success", help="So is ending without is_success.")
    ] = False,
    quantile: Annotated[float | None, Option(help="Bound this quantile of the return, such as 0.1.")] = None,
    cvar: Annotated[float | None, Option(help="Bound the mean of this worst share, such as 0.1.")] = None,
    cvar_threshold: Annotated[float | None, Option(help="A prior guess at that share's quantile.")] = None,
    require: Annotated[float | None, Option(help="Exit 1 unless this mean return is certified.")] = None,
    require_failure: Annotated[
        float | None, Option(help="Exit 1 unless this failure rate is certified.")
    ] = None,
    returns: Annotated[
        Path | None, Option(metavar="FILE", help="Certify a file of returns or a step log, not a run.")
    ] = None,
    return_range: Annotated[
        tuple[float, float] | None,
        Option("--range", metavar="LOW HIGH", help="The file's range, chosen beforehand."),
    ] = None,
    column: ReturnsColumn = None,
    group: Group = None,
    missing_as_broken: MissingAsBroken = False,
    task: FixedTask = None,
    until_decided: Annotated[
        bool,
        Option(
            "--until-decided",
            help="Stop at the verdict, or else at --tasks. A file may be read again as it grows.",
        ),
    ] = False,
    against: Annotated[
        str | None,
        Option(
            metavar="OTHER",
            help="An old controller to beat, the file's column of its returns, or its name under --arm.",
        ),
    ] = None,
    arm: Annotated[
        str | None,
        Option(metavar="COLUMN", help="For a staged release: the column that names each controller."),
    ] = None,
    margin: Annotated[float | None, Option(help="Pass if no more than this much worse than the old.")] = None,
    episodes: Annotated[int | None, Option(help="Episodes on each held-out machine.")] = None,
    good_return: Annotated[
        float | None, Option(help="Bound the share of machines that reach this return.")
    ] = None,
    phase: Phase = None,
    assume: Assume = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Save a record to review and sign.")] = None,
    ray: Ray = None,
) -> None:
    """Certify a controller on new tasks, or a file of returns."""


@_command(summaries.calibration)
def calibrate(
    family: FamilyName,
    logs: Annotated[list[Path], Option(metavar="FILE...", help="CSV or Parquet, with a row for each step.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the fleet's family and the report.")],
    test: Annotated[
        list[Path] | None, Option(metavar="FILE...", help="Other logs of the same machines, to score on.")
    ] = None,
    sets: Sets = None,
) -> None:
    """Fit a simulator to real machines' logs, and write the family of their fleet."""


@_command(summaries.margins)
def margins(
    folder: Annotated[Path, Argument(metavar="DIR|FILE|module:name", help="A controller, as for certify.")],
    vary: Annotated[list[str], Option(metavar="NAME...", help="Parameters, effects or physics entries.")],
    family: OtherFamily = None,
    tasks: Annotated[int | None, Option(help="The most new tasks to play at each value.")] = None,
    delta: Annotated[float | None, Option(help="The chance that anything it states is false.")] = None,
    seed: NewSeed = None,
    assume: Annotated[list[str] | None, Option(metavar="NAME", help="Overrule a doubt. Repeatable.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="A new folder for the figures and plots.")] = None,
    ray: Ray = None,
) -> None:
    """Find how far each quantity can move while the requirement is still certified."""


@_command(summaries.monitor)
def monitor(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder that certify --out wrote.")],
    returns: Annotated[Path, Option(metavar="FILE", help="Every return since deployment, oldest first.")],
    column: ReturnsColumn = None,
    group: Group = None,
    missing_as_broken: MissingAsBroken = False,
    period: Annotated[int | None, Option(help="Returns over which δ holds. By default, 1000.")] = None,
    delta: Annotated[
        float | None, Option(help="The chance of a false alarm in that period. Usually 0.05.")
    ] = None,
    assume: Assume = None,
) -> None:
    """Alarm when a deployed controller's certificate or requirement no longer holds."""


@_command(summaries.training)
def adapt(
    folder: Folder,
    task: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="The new task. Repeatable.")] = None,
    steps: Annotated[int | None, Option(help="Environment steps to learn from.")] = None,
    method: AdaptMethod = None,
    from_scratch: Annotated[
        bool, Option("--from-scratch", help="The control: start from new weights.")
    ] = False,
    seed: Annotated[int, Option(help="Fixes the draw and all other randomness.")] = 0,
    sets: Sets = None,
    out: Out = None,
) -> None:
    """Learn one task from a draw of a run's world policy."""


@_command(summaries.study)
def study(
    source: Annotated[
        str, Argument(metavar="NAME|FILE.toml", help="figure-1 to figure-4, each also -small, or your own.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The study's folder.")],
    jobs: Annotated[int | None, Option(help="Cells to run at once, which share the cores.")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only check it, and count the work.")] = False,
) -> None:
    """Run a grid of families, methods, seeds and settings, or go on with one."""


@_command(summaries.comparison, lambda folders, out: epic_rl.report(*folders, out=out))
def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Runs, studies, or folders of them.")],
    out: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")] = Path("comparison.html"),
) -> None:
    """Compare runs on one page."""


@_command(summaries.export)
def export(
    folder: Folder,
    onnx: Annotated[Path | None, Option(metavar="FILE.onnx", help="The model to write.")] = None,
    c: Annotated[
        Path | None, Option("--c", metavar="FILE.c", help="The C file to write, beside its header.")
    ] = None,
    draw: OneDraw = "mean",
    masked: Annotated[bool, Option("--masked", help="Add an input of the allowed actions.")] = False,
) -> None:
    """Write one deterministic controller as ONNX or as C."""


@_command(summaries.play)
def play(
    folder: Folder,
    video: Annotated[Path, Option(metavar="FILE", help="The .mp4, .webm or .gif to write.")],
    task: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="The task. Repeatable.")] = None,
    seed: Annotated[int, Option(help="Fixes the episode's randomness.")] = 0,
    draw: OneDraw = "mean",
    deterministic: Deterministic = False,
    episode: Annotated[int | None, Option(help="Play this episode of a saved certificate again.")] = None,
    phase: Phase = None,
) -> None:
    """Record a video of one episode."""


@_command(summaries.theory)
def theory(
    tasks: Annotated[int | None, Option(help="K: tasks in the life.")] = None,
    memory: Annotated[int | None, Option(help="N: tasks in a block.")] = None,
    horizon: Annotated[int | None, Option(help="H: steps in an episode, each paying from 0 to 1.")] = None,
    kl: Annotated[
        float | None, Option(help="The KL to the prior; for Eq. 25 and 40, summed over blocks.")
    ] = None,
    samples: Annotated[int | None, Option(help="Eq. 2's sample size. By default, K.")] = None,
    radius: Annotated[float | None, Option(help="r: how far the posterior moves in a block.")] = None,
    s_min: Annotated[float | None, Option(help="The least probability above zero.")] = None,
    kappa: Annotated[
        float | None, Option(help="The confidence exponent. By default, that which gives δ.")
    ] = None,
    epsilon: Annotated[float | None, Option(help="Theorem 3.4's accuracy.")] = None,
    prior_rate: Annotated[float | None, Option(help="λ. By default, 0.9.")] = None,
    prior_decay: Annotated[float | None, Option(help="α. By default, 0.95.")] = None,
    delta: Delta = None,
) -> None:
    """Compute the paper's formulas, which are not guarantees."""
