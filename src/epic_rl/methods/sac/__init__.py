"""Soft actor-critic: its losses, its one update, and the three learners that use it. Private."""

from epic_rl.errors import InputError
from epic_rl.methods.base import AdaptSettings
from epic_rl.policies.belief import BeliefPolicy
from epic_rl.policies.model import PolicyModel
from epic_rl.rl.episode_replay import blank_rows, bytes_per_row, require_memory_for

# An episode has one more row than it has steps, so episodes of one step need the most.
MOST_ROWS_PER_STEP = 2


def require_can_adapt(model: PolicyModel, settings: AdaptSettings) -> None:
    """Refuses, before any work, what would fail when the learner is built."""
    if settings.method == "sac":
        row = blank_rows(model, code_size(model), has_costs=True)
        bytes_per_step = MOST_ROWS_PER_STEP * bytes_per_row(row)
        require_memory_for(settings.steps, bytes_per_step, "adapt.steps, or adapt by fine-tuning")
    elif isinstance(model, BeliefPolicy):
        raise InputError("A policy that infers its task adapts by SAC, and not by fine-tuning. Use sac.")


def code_size(model: PolicyModel) -> int:
    """The width of the task's code, which the replay keeps and the critics read."""
    return model.settings.code if isinstance(model, BeliefPolicy) else 0
