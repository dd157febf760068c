"""Both bounds for a new task on robots, as shares of the measured return. Run benchmarks.returns first."""

import argparse
import json
from dataclasses import replace

import epic_rl
from benchmarks.tables import RUNS, record
from epic_rl.api.lives import attach_to_folder, life_for
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.storage.folder import RunFolder
from epic_rl.training.certification import certify_window


def frozen_snapshot_bound(run):
    """The PAC-Bayes bound as it would be had learning stopped at the snapshot."""
    folder = RunFolder(run)
    trainer = life_for(folder.read_config())
    attach_to_folder(trainer, folder)
    frozen = replace(trainer.learner.posterior, weights=trainer.snapshots[-1].prior)
    return certify_window(trainer, frozen, simulator_for(trainer.family))[0]["lower"]


def measure(robot, seed):
    default, certified = (RUNS / f"{robot}-{case}-{seed}" for case in ("gravity", "certified"))
    heldout = epic_rl.certify(default, tasks=500)
    usual, traded = (json.loads((run / "result.json").read_text()) for run in (default, certified))
    pac_bayes = traded["certificates"]["pac_bayes"]
    record(
        "tightness",
        {"family": f"{robot}-gravity", "seed": seed},
        {
            "return_on_500": heldout["mean_return"],
            "c_on_500": heldout["certificates"]["heldout"]["lower"],
            "c_share": heldout["certificates"]["heldout"]["lower"] / heldout["mean_return"],
            "certified_run_return": traded["heldout_return"],
            "return_kept": traded["heldout_return"] / usual["heldout_return"],
            "b": pac_bayes["lower"],
            "b_share": pac_bayes["lower"] / traded["heldout_return"],
            "kl": pac_bayes["kl"],
            "b_left_frozen": frozen_snapshot_bound(certified),
        },
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robots", nargs="+", choices=["halfcheetah", "hopper"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for robot in arguments.robots:
        measure(robot, arguments.seed)
