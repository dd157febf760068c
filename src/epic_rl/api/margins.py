"""How much delay, lag, offset or payload a controller can take."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from epic_rl.api.arguments import checked
from epic_rl.api.controllers import GivenController, ResolvedController, source_of
from epic_rl.api.terms import claims_for, config_for, identity_of, request_for
from epic_rl.certificates.claims import Claims
from epic_rl.certificates.margins import SEQUENCES_A_SIDE
from epic_rl.config.resolution import FamilySource
from epic_rl.envs.loading import load_family
from epic_rl.errors import InputError
from epic_rl.evaluation.check import require_reported
from epic_rl.evaluation.held_out import EvalSet, Identity, certify_heldout
from epic_rl.evaluation.varied import Varied
from epic_rl.files.drafts import write_together
from epic_rl.processes import on_cluster
from epic_rl.progress import OnProgress
from epic_rl.seeding import Purpose, Seeds
from epic_rl.storage.folder import REPORT, json_bytes
from epic_rl.storage.records import Record

MARGINS = "margins.json"
_LEAST_TASKS = 2000
_MOST_QUANTITIES = 100


@checked
def margins(
    policy: GivenController,
    *,
    vary: Sequence[str],
    family: FamilySource | None = None,
    tasks: int | None = None,
    delta: float | None = None,
    seed: int | None = None,
    assume: Sequence[str] = (),
    out: str | Path | None = None,
    ray: str | None = None,
    on_progress: OnProgress = None,
) -> dict[str, Any]:
    """How far each quantity may move. Returns what `epic margins --json` prints.

    Args:
        policy: As for `certify`.
        vary: Parameters, effects such as "action_delay", or the likes of "physics.body.torso.mass.scale".
        family: A built-in name, a TOML file or a run folder, to play in place of the run's own family.
        tasks: The most new tasks to play at each value. By default, at least 2000.
        delta: The chance that anything which it states is false.
        seed: Fixes the new tasks and their episodes. By default, the run's.
        assume: Doubts to overrule because you know better, such as "time-limit".
        out: A new folder for margins.json and report.html.
        ray: The address of a Ray cluster to play the episodes on.
        on_progress: Called with a `Progress` as the work goes on.
    """
    names = list(dict.fromkeys([vary] if isinstance(vary, str) else vary))
    if not (0 < len(names) <= _MOST_QUANTITIES and all(isinstance(name, str) for name in names)):
        raise InputError(f"vary must name from 1 to {_MOST_QUANTITIES} quantities.")
    source = source_of(policy)
    config = config_for(source, family)
    request = request_for(
        source, config, None, tasks=tasks, seed=seed, certifies=True, on_ray=ray is not None
    )
    claims = claims_for(config, delta, assume)
    if claims.require is None and claims.require_failure is None:
        raise InputError("A margin is of a requirement, and the family states none. Add a [requirement].")
    stated = load_family(config.family)
    if stated.held_out:
        raise InputError("Margins need ever new tasks, and held-out machines run out. Remove family.holdout.")
    claims.require_consistent(stated.return_range)
    config.requirement.require_decidable(stated.return_range)
    quantities = {name: Varied.of(name, stated) for name in names}
    sequences = SEQUENCES_A_SIDE * sum(len(each.sweep.sides) for each in quantities.values())
    each_claims = claims.model_copy(update={"delta": claims.delta / sequences, "until_decided": True})
    most_tasks = request.tasks or max(config.certificate.tasks, _LEAST_TASKS)
    found = {}
    with ExitStack() as stack:
        if out is not None:
            stack.enter_context(Record(Path(out)).reserved())
        stack.enter_context(on_cluster(ray))
        for name, varied in quantities.items():
            with source.resolved(varied.family, config, request) as controller:
                require_reported(varied.family, config.requirement, controller.evaluator)
                seeds = Seeds(
                    config.train.seed if seed is None else seed, Purpose.MARGIN, controller.generation
                )
                eval_set = EvalSet(varied.family, seeds, most_tasks, config.train.tasks)
                identity = identity_of(source, controller, stated, is_own_family=family is None)
                found[name] = _Search(
                    varied, controller, identity, eval_set, each_claims, on_progress
                ).margins()
                covered = controller.evaluator.description
        result = {
            "margins": found,
            "delta": claims.delta,
            "requirement": config.written().get("requirement"),
            "statement": (
                f"With {100 * (1 - claims.delta):.10g}% confidence, the requirement holds at every "
                "value that passed, all together. Each quantity was held at a value while the others kept "
                "their distributions. Nothing is claimed between those values, or for two that move at once. "
                f"It covers {covered}, in simulation, on {stated.description}. "
                f"The environment is {stated.code_description}."
            ),
            "controller": controller.provenance | {"weights": identity.weights},
            "unmet": [cause for name, each in found.items() for cause in _unmet(name, each)],
        }
        result["passed"] = not result["unmet"]
        if out is None:
            return result
        from epic_rl.reports.margins import margins_page  # Matplotlib is slow to import

        write_together(Path(out), {REPORT: margins_page(result, claims), MARGINS: json_bytes(result)})
    return result | {"report": str(Path(out) / REPORT)}


def _unmet(name: str, found: dict[str, Any]) -> list[str]:
    if found["high"] is None:
        first = found["tried"][0]
        return [f"{name} has no margin, at {first['value']:g}. {' '.join(first['unmet'])}"]
    if found["changes_nothing"]:
        return [f"{name} changed no return at any value. Check that the environment reads it."]
    return []


@dataclass(frozen=True)
class _Search:
    varied: Varied
    controller: ResolvedController
    identity: Identity
    eval_set: EvalSet
    claims: Claims
    on_progress: OnProgress
    tried: list[dict[str, Any]] = field(default_factory=list)

    def margins(self) -> dict[str, Any]:
        sweep = self.varied.sweep
        has_start = self._passes(sweep.start, is_fine=False)
        ends = {side: sweep.margin(side, self._passes) if has_start else None for side in ("low", "high")}
        outcomes = {(each["verdict"], each["tasks"], each["mean_return"]) for each in self.tried}
        return ends | {
            "start": sweep.start,
            "changes_nothing": has_start and len(outcomes) == 1,
            "tried": self.tried,
        }

    def _passes(self, value: float, is_fine: bool) -> bool:
        try:
            family = self.varied.family.with_fixed({self.varied.parameter: value})
        except InputError:  # a built-in environment knows that no such machine exists
            return False
        # Which fine values are tried depends on the coarse ones' episodes, so they need others.
        seeds = replace(self.eval_set.seeds, purpose=Purpose.FINE_MARGIN if is_fine else Purpose.MARGIN)
        eval_set = replace(self.eval_set, family=family, seeds=seeds)
        evaluator = self.controller.evaluator
        result = certify_heldout(evaluator, eval_set, self.claims, self.on_progress, self.identity).result
        figures = {key: result[key] for key in ("verdict", "tasks", "mean_return", "unmet", "assumed")}
        bounds = {
            name: {key: each.get(key) for key in ("measured", "lower", "upper")}
            for name, each in result["certificates"].items()
            if "required" in each
        }
        self.tried.append({"value": value} | figures | bounds)
        return bool(result["verdict"] == "pass")
