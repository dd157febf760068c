"""Doubts about a run's training. Its bounds hold all the same, but it may not be the run that was meant."""

from epic_rl.certificates.doubts import Doubt

NO_CHECKPOINT = Doubt(
    "The run has no sound checkpoint, so its files could not be checked against its training.",
    "Restore the checkpoint, or give the policy's own path with --family.",
    assumption="no-checkpoint",
    voids_bounds=False,
)


def changed_code(cause: str) -> Doubt:
    return Doubt(
        cause, "Restore the environment's files, or train again.", "changed-code", voids_bounds=False
    )


def unfinished_run(tasks: int, planned_tasks: int) -> Doubt:
    cause = f"Its training is unfinished, after {tasks} of {planned_tasks} tasks."
    return Doubt(cause, "Finish it with epic resume.", "unfinished-run", voids_bounds=False)
