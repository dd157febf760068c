"""Certificate B at the end of a life: its conditions, and fresh rollouts on the window."""

from dataclasses import replace

import numpy as np

from epic_rl.guarantees import pac_bayes
from epic_rl.guarantees.kl import gaussian_kl
from epic_rl.guarantees.wording import Certificate, bound_on_returns, withheld
from epic_rl.lifetime.conditions import Conditions
from epic_rl.lifetime.heldout import Subject
from epic_rl.lifetime.life import Life
from epic_rl.lifetime.players import WorldPlayer, play_all
from epic_rl.lifetime.progress import OnProgress, counter
from epic_rl.policies.world import World
from epic_rl.seeding import Purpose
from epic_rl.simulators.episodes import Simulator
from epic_rl.tasks.task import Trial


def _obstacle(life: Life) -> str | None:
    if reason := life.pac_bayes_obstacle():
        return reason
    if not life.config.certificate.snapshots:
        return "No snapshot prior was planned. Train with --preset certified, or set certificate.snapshots."
    if life.tasks < life.planned_tasks:
        return "The step budget cut the life short, so its number of tasks depends on the data."
    if not life.snapshots:
        return (
            f"The life is too short for a block before a snapshot and {pac_bayes.LEAST_WINDOW} tasks after."
        )
    return None


def certify_window(
    life: Life,
    world: World,
    simulator: Simulator,
    on_progress: OnProgress = None,
    subject: Subject = Subject(),  # noqa: B008 (immutable)
    conditions: Conditions = Conditions(),  # noqa: B008
) -> tuple[Certificate, int]:
    """The certificate of a world policy, and the environment steps that it took."""
    if reason := conditions.obstacle or _obstacle(life):
        return withheld(reason), 0
    player, family, settings = WorldPlayer(world, simulator), life.family, life.config.certificate
    eligible = [s for s in life.snapshots if np.array_equal(s.moments, world.moments.to_array())]
    if not eligible:
        return withheld("The normaliser changed after every snapshot, so it has seen the window."), 0
    if not (eligible := [snapshot for snapshot in eligible if snapshot.time >= life.code_changed_at]):
        return withheld(
            f"The environment's code changed after task {life.code_changed_at}, within the window. "
            "Use the held-out certificate, or train again."
        ), 0
    assert family.span is not None
    span, window = family.span, range(eligible[0].time, life.tasks)
    fresh = replace(life.seeds, purpose=Purpose.WINDOW)
    tasks = (family.stream.task(life.seeds, index) for index in window)
    trials = (Trial(task, fresh, episode) for task in tasks for episode in range(settings.rollouts))
    outcomes = play_all(
        player, trials, counter(on_progress, "PAC-Bayes rollouts", len(window) * settings.rollouts)
    )
    weight = 1 / len(life.snapshot_times())

    candidates = []
    for snapshot in eligible:
        returns = outcomes.returns[(snapshot.time - window.start) * settings.rollouts :]
        n, m = life.tasks - snapshot.time, len(returns)
        mean, kl = float(span.scores(returns).mean()), gaussian_kl(*world.weights, *snapshot.prior)
        scope = (
            f"{subject.words(player, family, outcomes.cut_at)}{conditions.notes} It rests on {m} fresh "
            f"episodes on the last {n} training tasks of seed {life.seeds.seed}, and on a KL of {kl:.3g} "
            f"to the prior that was frozen after task {snapshot.time}."
        )
        if broken := int(np.isnan(returns).sum()):
            scope += f" {broken} episodes broke, and score the bottom of the range."
        score = pac_bayes.lower(mean, m, n, kl, weight, settings.delta)
        bounded = "the expected return on a new task"
        certificate = bound_on_returns(score, settings.delta, span, span.clipped(returns), bounded, scope)
        inputs = {"kl": kl, "n": n, "m": m, "weight": weight, "mean": mean, "snapshot": snapshot.time}
        candidates.append(certificate | inputs)
    return max(candidates, key=lambda certificate: certificate["lower"]), outcomes.steps
