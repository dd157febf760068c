"""The methods, a line each. A method's code is imported only when it is used. Private."""

from importlib.metadata import EntryPoint, entry_points

METHODS = {
    "epic": "epic_rl.methods.epic:EPIC",
    "epic-adaptive": "epic_rl.methods.sac.adaptive_settings:ADAPTIVE",
    "epicg": "epic_rl.methods.epicg:EPICG",
    "epicg-sac": "epic_rl.methods.epicg:EPICG_SAC",
    "multitask": "epic_rl.methods.ppo:MULTITASK",
    "single-task": "epic_rl.methods.baselines.policy_search:SINGLE_TASK",
    "ewc": "epic_rl.methods.baselines.ewc:EWC",
    "lpg-ftw": "epic_rl.methods.baselines.lpg_ftw:LPG_FTW",
    "vblrl": "epic_rl.methods.baselines.vblrl:VBLRL",
    "t-hip-mdp": "epic_rl.methods.baselines.t_hip_mdp:T_HIP_MDP",
    "continual-dreamer": "epic_rl.methods.baselines.dreamer:CONTINUAL_DREAMER",
}
PLANT_METHOD = "epic-adaptive"  # the default for a user's own environment that has a requirement


def plug_ins() -> dict[str, EntryPoint]:
    """The methods of other installed packages. None can replace one of ours."""
    found = {entry.name.lower(): entry for entry in entry_points(group="epic_rl.methods")}
    return {name: entry for name, entry in found.items() if name not in METHODS}


def package_of(method: str) -> dict[str, str]:
    """A plug-in's package, with its version."""
    entry = None if method in METHODS else plug_ins().get(method)
    return {entry.dist.name: entry.dist.version} if entry and entry.dist else {}
