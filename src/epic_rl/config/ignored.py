"""Settings that a run cannot use. Programs may rely on their being accepted, so they get a warning."""

from epic_rl.config.settings import Config
from epic_rl.envs.family import Family
from epic_rl.policies.belief import BeliefPolicy
from epic_rl.policies.model import PolicyModel

_SAC_ONLY = "adapt pull minibatch updates_per_step return_steps target_rate temperature"


def ignored_settings(config: Config, model: PolicyModel, family: Family | None) -> list[str]:
    """`family` is None for `Lifelong`."""
    policy, ours = config.policy, family and family.environment
    is_batched = family and ours and family.is_batched
    no_snapshot, one_task = not (family and config.certificate.snapshots), config.is_adaptation
    unscaled = config.is_sequential or not model.scaled.any()
    # A section and its keys, whether they are idle, and why.
    rules = {
        "policy hidden": (policy.kind in ("linear", "features"), "this kind of policy has no hidden layer"),
        "policy gru_units": (policy.history != "gru", 'policy.history is not "gru"'),
        "policy bounds action_std centre_actions": (not model.distribution.log_stds, "actions are discrete"),
        "policy normalise": (policy.normalise and unscaled, "nothing is scaled"),
        "policy observed": (model.encoder.observed != policy.observed, "the observation has fewer entries"),
        "learner bound_weight": (no_snapshot, "no snapshot is planned"),
        "certificate rollouts": (no_snapshot or one_task, "no snapshot is planned"),
        "certificate snapshots": (one_task, "one task leaves no window"),
        "measures episodes": (not config.measures.probes, "measures.probes is 0"),
        _SAC_ONLY: (config.adapt and config.adapt.method != "sac", "it is for SAC alone"),
        "policy encoder_hidden": (not model.remembers, "policy.infer is false"),
        "adapt temperature": (isinstance(model, BeliefPolicy), "the stored critic has its own"),
        "train memory": (config.is_sequential, "this method meets one task at a time"),
        "train task_updates": (not config.train.task_steps, "there is no train.task_steps"),
        "train tasks memory draws task_steps": (one_task, "the adapt section sets the budget"),
        "family step_timeout": (is_batched or config.train.workers == 0, "no worker plays the episodes"),
        "family cost_key": (
            ours and not (ours.is_robot or config.family.wrappers),
            "this environment reports no cost",
        ),
        "train failure_aim": (not config.constraint, "no limit on failures is trained to"),
        "certificate episodes": (not config.family.holdout, "there is no family.holdout"),
        "family ignore_columns": (not config.family.table, "there is no family.table"),
        "family search_path": (family and not family.settings.modules, "the family names no module"),
    }
    warnings = []
    for names, (is_idle, reason) in rules.items():
        section, *keys = names.split()
        idle = [f"{section}.{key}" for key in keys if is_idle and f"{section}.{key}" in config.asked]
        warnings += [f"{setting} has no effect here, since {reason}." for setting in idle]
    if config.requirement.failure_at_most and not config.constraint:
        warnings.append(
            f"{config.method_name} does not train to meet the requirement, and is only judged by it."
        )
    return warnings
