"""Each command's result for a person to read."""

import shlex
import shutil
import textwrap
from pathlib import Path
from typing import Any

from epic_rl.certificates.wording import short_of_requirement
from epic_rl.cli.running import Result


def _paragraph(text: str, indent: str = "") -> None:
    width = min(shutil.get_terminal_size().columns, 100)
    print(textwrap.fill(text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False))


def _certificates(result: Result) -> None:
    from epic_rl.certificates.kinds import KINDS  # SciPy would slow --help

    for name, certificate in result["certificates"].items():
        print(f"\n{KINDS[name].title}: {KINDS[name].headline(certificate)}")
        for key in ("statement", "reason", "advice"):
            if key in certificate:
                _paragraph(certificate[key], "  ")
    if result.get("first_fault"):
        print("\nAn episode broke:")
        _paragraph(result["first_fault"], "  ")
    print()
    _paragraph(result["caution"])
    if "verdict" in result:
        place = "on the recorded episodes" if "source" in result else "in simulation"
        print(f"\nVerdict: {result['verdict'].upper()}, {place}")
    if "release" in result:
        print(f"Release: {result['release'].upper()}")
    for name, certificate in result["certificates"].items():
        if "verdict" in certificate:
            kind = KINDS[name]
            wanted = f"{kind.subject.capitalize()} {kind.wanted(certificate['required'])}"
            print(f"  {wanted}: {certificate['verdict']} (the bound is {kind.headline(certificate)})")


def training(result: Result) -> None:
    cost = f"{result['env_steps']:,} steps, {result['seconds']:.1f} s"
    if "return_before" in result:
        task = ", ".join(f"{name}={value!r}" for name, value in result["task"].items()) or "its nominal task"
        print(f"Adapted {result['family']} to {task}: {cost}.")
        print(
            f"Return before: {_figure(result['return_before'])}\nReturn after: {result['return_after']:.5g}"
        )
        if result["worse"]:
            print("Adaptation made the policy worse. Keep the source run's policy, or adapt for longer.")
        elif result.get("unchanged"):
            print(
                "Adaptation found nothing better, so the draw is kept. Try more steps, or the other method."
            )
    else:
        print(f"Trained {result['method']} on {result['tasks']:,} tasks of {result['family']}: {cost}.")
        if validation := result.get("validation"):
            _kept(validation)
        print(f"Held-out return: {result['heldout_return']:.5g}")
    if measures := result["measures"]:
        shown = (f"{name.replace('_', ' ')} {_figure(measures[name])}" for name in measures["formulas"])
        basis = (
            f"{len(measures['phases'])} phases"
            if "phases" in measures
            else f"{len(measures['probe_tasks'])} probe tasks"
        )
        print(f"Measures, on {basis}: {', '.join(shown)}")
        _paragraph(f"Forward transfer is the {measures['formulas']['forward_transfer']}.", "  ")
    _certificates(result)
    if result.get("verdict", "pass") != "pass":
        _paragraph(short_of_requirement(result))
    print(f"\nReport: {Path(result['run']) / 'report.html'}")


def _kept(validation: Result) -> None:
    if validation["stopped_early"]:
        print("Training stopped because it no longer gained on the validation tasks.")
    if validation["kept"] == 0:
        print("No checkpoint did better on the validation tasks than the start, so the start is kept.")
    elif validation["kept"]:
        print(
            f"The checkpoint after task {validation['kept']:,} did best on the validation tasks, and is kept."
        )


def _figure(value: float | None) -> str:
    return "not available" if value is None else f"{value:.4g}"


def evaluation(result: Result) -> None:
    error = "" if result["standard_error"] is None else f" ± {result['standard_error']:.2g} (standard error)"
    print(f"Mean return on {result['tasks']:,} new tasks: {result['mean_return']:.5g}{error}")
    print(f"Lowest {result['min_return']:.5g}, highest {result['max_return']:.5g}.")
    cost = "" if result["mean_cost"] is None else f" The mean cost was {result['mean_cost']:.5g}."
    print(f"{result['terminated']:.1%} of episodes were terminated, as a robot's is by a fall.{cost}")
    if result["success_rate"] is not None:
        print(f"{result['success_rate']:.1%} of episodes succeeded.")
    if "log" in result:
        print(f"Log: {result['log']}")


def calibration(result: Result) -> None:
    from epic_rl.calibration.wording import judgement

    machines = list(result["machines"].values())
    print(
        f"Fitted {result['fitted_rows']:,} steps of {len(machines):,} machines in {result['seconds']:.1f} s."
    )
    width = max(map(len, machines[0]), default=0)
    for name, first in machines[0].items():
        print(f"  {name:<{width}}  {_span(first, [machine[name]['estimate'] for machine in machines])}")
    error = result["error"]
    print(f"Error on steps that were not fitted: {error['before']:.3g} before, {error['after']:.3g} after.")
    print(f"\nThe model is {'adequate' if result['adequate'] else 'NOT adequate'}.")
    for paragraph in (*judgement(result), *(f"Warning: {warning}" for warning in result["warnings"])):
        _paragraph(paragraph)
    print(f"\nReport: {Path(result['folder']) / 'report.html'}")
    print(f"Retrain with: epic train {shlex.quote(result['family'])} --init RUN")


def _span(first: Result, estimates: list[Any]) -> str:
    if not isinstance(first["estimate"], float):
        return ", ".join(sorted(set(map(str, estimates))))
    if len(estimates) == 1:
        return "{estimate:.4g} (95%: {lower:.4g} to {upper:.4g})".format(**first)
    return f"{min(estimates):.4g} to {max(estimates):.4g}"


def _reading(result: Result) -> None:
    read = result.get("read")
    if read and "steps" in read:
        print(f"Read {read['steps']:,} steps, with their rewards in the column {read['header']!r}.")
    elif read:
        header = f"Header: {read['header']!r}, in row {read['header_row']}" if read["header"] else "No header"
        first = f"First value: {read['first_value']!r}, in row {read['first_row']}"
        print(f"{header}. {first}. Empty rows skipped: {read['empty_rows']}.")
        for warning in result["warnings"]:
            _paragraph(f"Warning: {warning}")


def monitor(result: Result) -> None:
    from epic_rl.certificates.kinds import KINDS

    _reading(result)
    for source, alarms in (("certified", result["alarms"]), ("required", result["requirement_alarms"])):
        for name, rows in alarms.items():
            state = f"ALARM after {rows:,}" if rows else f"no alarm in {result['returns']:,}"
            print(f"{KINDS[name].subject.capitalize()}, {source} {result[source][name]}: {state} returns.")
    _paragraph(result["statement"])


def certification(result: Result) -> None:
    _reading(result)
    if result["mean_return"] is not None:
        print(f"Measured mean return on {result['tasks']:,} tasks: {result['mean_return']:.5g}")
    if result.get("code_file"):
        print(f"The environment's code is in {result['code_file']}.")
    if len(inputs := result.get("controller", {}).get("inputs", [])) > 1:
        print(f"At every step, the controller reads: {', '.join(inputs)}.")
    _certificates(result)
    if "record" in result:
        print(f"\nRecord: {Path(result['record']) / 'report.html'}")


def margins(result: Result) -> None:
    for name, found in result["margins"].items():
        span = "no margin" if found["high"] is None else f"from {found['low']:g} to {found['high']:g}"
        tried = sorted(found["tried"], key=lambda each: each["value"])
        print(f"{name}: {span}")
        _paragraph("Tried: " + ", ".join(f"{each['value']:g} ({each['verdict']})" for each in tried), "  ")
    print()
    _paragraph(result["statement"])
    if "report" in result:
        print(f"\nReport: {result['report']}")


def families(result: Result) -> None:
    print(f"{'Family':<23}{'Horizon':>7}  {'Return range':<15}Parameters")
    for family in result["families"]:
        return_range = "[{:g}, {:g}]".format(*family["return_range"])
        parameters = ", ".join(family["parameters"])
        print(f"{family['name']:<23}{family['horizon']:>7}  {return_range:<15}{parameters}")


def check(result: Result) -> None:
    for name, found in result.get("phases", {"": result}).items():
        _findings(name, found)
    for warning in result["warnings"]:
        _paragraph(f"Warning: {warning}")
    if not result["warnings"]:
        print("No problem found.")


def _findings(phase: str, result: Result) -> None:
    returns = result["returns"]
    declared = result["return_range"] or "none"
    rows = {
        "Phase": phase,
        "Family": f"{result['family']}, at most {result['horizon']} steps an episode",
        "Observations": result["observation_space"],
        "Actions": result["action_space"],
        "Returns": f"{min(returns):.5g} to {max(returns):.5g} untrained; declared range {declared}",
        "Speed": f"{result['steps_per_second']:,.0f} steps a second",
        "Not varied": ", ".join(result["untested_parameters"]),
    }
    for label, text in rows.items():
        if text:
            print(f"{label + ':':<14}{text}")
    print()


def theory(result: Result) -> None:
    print(result["label"], end="\n\n")
    for name, terms in result["formulas"].items():
        shown = [
            f"{term} = undefined" if value is None else f"{term} = {value:.9g}"
            for term, value in terms.items()
        ]
        print(f"{name:<15}{', '.join(shown)}")
    for name, absent in result["missing"].items():
        print(f"{name:<15}needs {', '.join('--' + key.replace('_', '-') for key in absent)}")


def comparison(result: Result) -> None:
    family = None
    for row in result["standings"]:
        if row["family"] != family:
            family = row["family"]
            print(f"\n{family}: interquartile mean of the held-out return")
        value, low, high = row["heldout_return"].values()
        interval = "" if low is None else f"[{low:.5g}, {high:.5g}]"
        print(f"  {value:>10.5g} {interval:<22}{row['method']}")
    print()
    for warning in result["warnings"]:
        _paragraph(f"Warning: {warning}")
    print(f"Report: {result['report']}\nFigures: {result['figures']}")


def study(result: Result) -> None:
    if "report" in result:
        comparison(result)
        print(f"Table: {result['results']}")
    else:
        left = f"{result['cells_left']:,} of {result['cells']:,} cells"
        print(f"{left} to run, learning from at most {result['most_env_steps']:,} steps.")


def export(result: Result) -> None:
    print(f"Wrote {', '.join(result[kind] for kind in ('onnx', 'c', 'header') if result[kind])}.")
    for side in ("inputs", "outputs"):
        ports = (f"{name} [{', '.join(map(str, shape))}]" for name, shape in result[side].items())
        print(f"{side.capitalize()}: {', '.join(ports)}")
    if result["task_inputs"]:
        print(f"The task is: {', '.join(result['task_inputs'])}")
    if result["ignores_masks"]:
        print("If the environment masks actions by its info or a method, export again with --masked.")
    print(f"The run's certificates do not cover this file. Certify it with:\n  {result['certify']}")


def play(result: Result) -> None:
    ending = result.get("fault") or f"Its return is {result['return']:.5g}."
    print(f"Wrote {result['video']}: {result['steps']:,} steps. {ending}")
    if "recorded_return" in result:
        recorded = result["recorded_return"]
        print("The recorded episode broke." if recorded is None else f"The record has {recorded:.5g}.")
