"""`adapt(env=...)`: the folder and the result of adapting on a live environment."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium

from epic_rl.adaptation.live import LiveAdaptation, LiveEpisode
from epic_rl.certificates.requirement import Requirement
from epic_rl.config.settings import Config
from epic_rl.envs.tasks import Task
from epic_rl.files.policy_file import weights_hash
from epic_rl.methods.base import Metrics
from epic_rl.policies.posterior import WeightPosterior, initial_posterior
from epic_rl.progress import OnProgress, Progress
from epic_rl.storage.live_folder import LiveFolder

_log = logging.getLogger("epic_rl")


def adapt_live(
    out: Path,
    env: gymnasium.Env,
    config: Config,
    inherited: WeightPosterior | None,
    task: Mapping[str, Any],
    on_progress: OnProgress,
) -> dict[str, Any]:
    started = time.perf_counter()
    model = config.policy.build(env.observation_space, env.action_space)
    model.encoder.task_values(task)  # it refuses a task that lacks one of the policy's inputs
    live = LiveAdaptation(env, initial_posterior(model, config.train.seed, inherited), config)
    judges_failures = bool(config.requirement.failures)
    if judges_failures and live.budget < live.least_episodes * live.horizon:
        _log.warning(
            "Warning: a new policy needs about %d episodes in all to show that it fails no more often, "
            "and %s steps may hold fewer. The starting policy would then be kept.",
            live.least_episodes,
            f"{live.budget:,}",
        )
    folder = LiveFolder(out)
    columns = ["env_steps", "return", "cost", "failed"] if judges_failures else ["env_steps", "return"]
    saved = weights_hash(live.policy)

    def save_policy() -> None:
        nonlocal saved
        if (latest := weights_hash(live.policy)) != saved:
            folder.write_policy(live.policy)
            saved = latest

    def on_episode(episode: LiveEpisode) -> None:
        row = [episode.env_steps, episode.episode_return]
        if judges_failures:
            row += [episode.cost, int(episode.failed)]
        folder.append_episode(row)

    def on_update(spent: int, metrics: Metrics) -> None:
        save_policy()
        if on_progress:
            latest = live.episodes[-1].episode_return if live.episodes else None
            on_progress(Progress("Adapting", spent, live.budget, latest, metrics=metrics))

    with folder.created(columns, live.policy):
        try:
            live.run(Task(0, dict(task)), on_episode, on_update)
        except BaseException as error:
            with suppress(OSError):  # the first error is the one to report
                save_policy()
            error.add_note(f"The best policy so far is saved in {out}, after {live.steps:,} steps.")
            raise
        folder.write_policy(live.policy)

    returns = [episode.episode_return for episode in live.episodes]
    return {
        "run": str(out),
        "seconds": time.perf_counter() - started,
        "env_steps": live.steps,
        "evaluation_steps": 0,
        "returns": returns,
        "return_before": returns[0] if returns else None,
        "return_after": live.return_after,
        "unchanged": live.is_unchanged,
    } | _judgement(live, config.requirement)


def _judgement(live: LiveAdaptation, requirement: Requirement) -> dict[str, Any]:
    """Episodes that chose a policy cannot certify it, so there is no pass."""
    if not requirement.is_stated:
        return {}
    failures = sum(episode.failed for episode in live.episodes)
    if not live.broke_limit:
        unmet = "A live adaptation has no certificate. Play new episodes, and give them to certify --returns."
        return {"failures": failures, "verdict": "undecided", "unmet": [unmet]}
    unmet = (
        f"The live episodes broke requirement.failure_at_most = {requirement.failure_at_most:g}: "
        f"{failures} of {len(live.episodes)} failed. "
        f"Adapting stopped after {live.steps:,} steps, and the starting policy is saved. "
        "If that policy failed too, train on a family that is closer to this machine. "
        "Otherwise, explore less: raise adapt.pull, or lower adapt.learning_rate."
    )
    _log.warning("%s", unmet)
    return {"failures": failures, "verdict": "fail", "unmet": [unmet]}
