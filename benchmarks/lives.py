"""One life in this process, scored as the paper and its baselines' sources score theirs."""

import time
from contextlib import closing
from dataclasses import replace

import numpy as np

from benchmarks.tables import machine
from epic_rl.adaptation.adapt import adapt_to
from epic_rl.api.lives import life_for
from epic_rl.config.resolution import resolve
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.evaluation.evaluators import PolicyEvaluator, play_all_unbroken
from epic_rl.policies.posterior import initial_posterior
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.seeding import Purpose, Seeds

CURVE_POINTS = 10
# Nothing that SAC learns on a task reaches the world policy, so a sample of the tasks gives the same curve.
SAC_EVERY = 20
_NOTHING_EXTRA = {"measures.probes": 0, "certificate.snapshots": [], "train.workers": 0}


def _trainer(family, settings):
    return life_for(*resolve(family, _NOTHING_EXTRA | settings))


def is_sampled(index, seed):
    """One in each run of tasks, at random: a fixed place in a block would flatter a rising curve."""
    return index % SAC_EVERY == np.random.default_rng([seed, index // SAC_EVERY]).integers(SAC_EVERY)


def _growing_blocks(trainer, simulator):
    """N doubles, up to the paper's largest, after each ten blocks that return no more than the ten before."""
    returns, last = [], -np.inf
    for block in trainer.blocks(simulator):
        yield block
        returns.append(block.first.mean())
        if len(returns) == 10:
            if np.mean(returns) <= last:
                memory = min(2 * trainer.settings.memory, 50)
                trainer.settings = trainer.settings.model_copy(update={"memory": memory})
                trainer.learner.setup = replace(trainer.learner.setup, memory=memory)
            returns, last = [], np.mean(returns)


def _both_ways(simulator, posterior, specs, draw=None):
    """The mean return with sampled actions, and with the mean action."""
    evaluators = (PolicyEvaluator(posterior, simulator, draw, mean) for mean in (False, True))
    return [play_all_unbroken(each, specs).returns.mean() for each in evaluators]


def _scoring_specs(trainer, index, episodes):
    task, seeds = (
        trainer.family.stream.task(trainer.seeds, index),
        Seeds(trainer.settings.seed, Purpose.MEASURE),
    )
    return [EpisodeSpec(task, seeds, episode) for episode in range(episodes)]


def _final_scores(trainer, adaptation, simulator, scored, episodes):
    posterior, specs = trainer.learner.posterior, [_scoring_specs(trainer, each, episodes) for each in scored]
    if not adaptation:
        return [_both_ways(simulator, posterior, [spec for own in specs for spec in own])]
    scores = []
    for own in specs:
        spec = replace(own[0], seeds=replace(own[0].seeds, purpose=Purpose.ADAPT))
        adapted, _ = adapt_to(spec, posterior, posterior.draw_for(spec), adaptation.settings, simulator)
        scores.append(_both_ways(simulator, adapted, own, "mean"))
    return scores


class _Curve:
    """The mean return in each tenth of a life."""

    def __init__(self):
        self._parts = [[] for _ in range(CURVE_POINTS)]

    def add(self, share, value):
        self._parts[int(CURVE_POINTS * share + 1e-9)].append(value)

    def figures(self):
        means = [np.mean(part) if part else np.nan for part in self._parts]
        return {"life": float(np.nanmean(means)), "curve": " ".join(f"{mean:.4g}" for mean in means)}


def _blocks_in_life(trainer, blocks):
    """Each block, with the policy that it began from and the share of the life before each of its tasks."""
    begun, before = 0.0, trainer.learner.posterior
    for block in blocks:
        yield block, before, np.linspace(begun, trainer.progress(), len(block.tasks), endpoint=False)
        begun, before = trainer.progress(), trainer.learner.posterior


def _row(trainer, curve, scores, seconds, practice=(), steps_a_task=0):
    (sampled, mean_action), drawn = np.mean(scores, axis=0).tolist(), curve.figures()
    return {
        "tasks": trainer.tasks,
        "env_steps": trainer.env_steps + trainer.tasks * steps_a_task,
        "sampled": sampled,
        "mean_action": mean_action,
        "life": drawn["life"],
        "practice": float(np.mean(practice)) if practice else None,
        "curve": drawn["curve"],
        "cpu_seconds": round(seconds),
        "machine": machine(),
    }


def _sequential_life(trainer, simulator, scored, episodes):
    """Each scored task is played just after it is learned."""
    curve, practice, scores, started = _Curve(), [], [], time.process_time()
    for block, _, (share,) in _blocks_in_life(trainer, trainer.blocks(simulator)):
        curve.add(share, (block.first if block.after is None else block.after)[0])
        if (index := block.tasks[0].index) in scored:
            paused = time.process_time()
            practice.append(block.during[0])
            specs = _scoring_specs(trainer, index, episodes)
            scores.append(_both_ways(simulator, trainer.learner.posterior, specs))
            started += time.process_time() - paused
    return _row(trainer, curve, scores, time.process_time() - started, practice)


def _world_life(trainer, simulator, scored, episodes, grows):
    """The world policy's figures, and then those with its adaptation to each task, if it has one."""
    adaptation, trainer.adaptation = trainer.adaptation, None
    curve, samples, started = _Curve(), [], time.process_time()
    blocks = _growing_blocks(trainer, simulator) if grows else trainer.blocks(simulator)
    for block, before, shares in _blocks_in_life(trainer, blocks):
        returns = block.first if block.after is None else block.after
        for share, task, each in zip(shares, block.tasks, returns, strict=True):
            curve.add(share, each)
            if adaptation and is_sampled(task.index, trainer.settings.seed):
                samples.append((share, replace(block, tasks=[task]), before))
    seconds = time.process_time() - started
    yield _row(trainer, curve, _final_scores(trainer, None, simulator, scored, episodes), seconds)
    if adaptation:
        curve, started = _Curve(), time.process_time()
        for share, block, before in samples:
            curve.add(share, adaptation.added_to(block, before, trainer.seeds, simulator).after[0])
        seconds += time.process_time() - started
        scores = _final_scores(trainer, adaptation, simulator, scored, episodes)
        yield _row(trainer, curve, scores, seconds, steps_a_task=adaptation.steps)


def live(family, settings, scored, episodes):
    """The figures by method: a life of epicg-sac is one of epicg too. `scored` are places in the stream."""
    grows = settings.get("train.memory") == "auto"  # a rule that the package leaves out
    trainer = _trainer(family, settings | ({"train.memory": 5} if grows else {}))
    method = trainer.settings.method
    with closing(simulator_for(trainer.family, 0)) as simulator:
        if trainer.config.is_sequential:
            return {method: _sequential_life(trainer, simulator, scored, episodes)}
        methods = ("epicg", method) if method == "epicg-sac" else (method,)
        return dict(zip(methods, _world_life(trainer, simulator, scored, episodes, grows), strict=True))


def without_transfer(family, settings, scored):
    """The mean return while learning each of those tasks from new weights and an empty replay."""
    trainer = _trainer(family, settings)
    tasks = [trainer.family.stream.task(trainer.seeds, index) for index in scored]
    with closing(simulator_for(trainer.family, 0)) as simulator:
        blocks = [trainer.from_scratch(task, trainer.settings.task_steps, simulator) for task in tasks]
    return float(np.mean([block.during[0] for block in blocks]))


def untrained_return(family):
    trainer = _trainer(family, {"train.method": "multitask"})
    specs = [_scoring_specs(trainer, index, 1)[0] for index in range(100)]
    with closing(simulator_for(trainer.family, 0)) as simulator:
        evaluator = PolicyEvaluator(initial_posterior(trainer.learner.model, 0), simulator)
        return float(play_all_unbroken(evaluator, specs).returns.mean())
