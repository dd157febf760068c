"""What is measured and certified when a life ends."""

from typing import Any

from epic_rl.guarantees.claims import Claims
from epic_rl.lifetime.heldout import Exam, certify_heldout
from epic_rl.lifetime.life import Life
from epic_rl.lifetime.players import Outcomes, WorldPlayer
from epic_rl.lifetime.progress import OnProgress
from epic_rl.lifetime.window import certify_window
from epic_rl.seeding import Purpose, Seeds
from epic_rl.simulators.episodes import Simulator


def final_exam(life: Life) -> Exam:
    # A run that starts from another may have been chosen for its score, so it gets other tasks.
    seeds = Seeds(life.config.train.seed, Purpose.HELDOUT, life.seeds.generation)
    return Exam(life.family, seeds, life.config.certificate.tasks, life.tasks)


def conclude(
    life: Life, simulator: Simulator, on_progress: OnProgress = None
) -> tuple[dict[str, Any], Outcomes]:
    player, delta = WorldPlayer(life.learner.world, simulator), life.config.certificate.delta
    heldout, outcomes = certify_heldout(player, final_exam(life), Claims(delta=delta), on_progress)
    pac_bayes, window_steps = certify_window(life, player, on_progress)
    lifetime = life.ledger.certificate(delta, life.family.horizon)
    return {
        "family": life.family.name,
        "method": life.config.train.method,
        "seed": life.config.train.seed,
        "tasks": life.tasks,
        "env_steps": life.env_steps,
        "evaluation_steps": heldout["evaluation_steps"] + window_steps,
        "heldout_return": heldout["mean_return"],
        "certificates": heldout["certificates"] | {"lifetime": lifetime, "pac_bayes": pac_bayes},
        "iid": life.family.stream.not_iid is None,
        "first_fault": heldout["first_fault"],
        "caution": heldout["caution"],
    }, outcomes
