"""Which policy the guard keeps, on episodes that are written out by hand."""

from dataclasses import replace

import numpy as np
import pytest
import toys
from helpers import SEEDS, untrained
from scipy import stats

from epic_rl.adaptation.guard import KeepBest
from epic_rl.adaptation.guarded import Guarded
from epic_rl.certificates.claims import Evidence
from epic_rl.certificates.requirement import FailureRule
from epic_rl.methods.base import AdaptSettings, Learner, Setup, UpdateContext
from epic_rl.rollouts.trajectory import Trajectory

FALLS = FailureRule(fail_on_termination=True)
START = untrained(toys.Toy())


def episodes(mean_return, count=10, failures=0):
    return Evidence(np.full(count, mean_return, float), None, "", terminated=np.arange(count) < failures)


@pytest.mark.parametrize(
    ("incumbent", "candidate", "decision"),
    [
        (episodes(100), episodes(101), "accept"),
        (episodes(100), episodes(100), "continue"),
        (episodes(100), episodes(86), "continue"),
        (episodes(100), episodes(84), "revert"),
        (episodes(-100), episodes(-114), "continue"),
        (episodes(-100), episodes(-116), "revert"),
        (episodes(100), episodes(1000, failures=1), "revert"),
        (episodes(100, failures=2), episodes(101, count=20, failures=4), "accept"),
        (episodes(100, failures=2), episodes(101, count=20, failures=5), "revert"),
        (episodes(100), episodes(np.nan), "revert"),
        (episodes(np.nan), episodes(-1e9), "accept"),
    ],
)
def test_a_candidate_must_return_more_and_fail_no_more_often(incumbent, candidate, decision):
    assert KeepBest(FALLS).judge(incumbent, candidate) == decision


def test_with_no_rule_a_termination_is_no_failure():
    assert KeepBest().judge(episodes(100), episodes(101, failures=10)) == "accept"


def test_a_margin_asks_for_enough_episodes_to_bound_the_failure_rate():
    guard = KeepBest(FALLS, failure_margin=0.1)
    assert 0.9**guard.least_episodes < 0.05 < 0.9 ** (guard.least_episodes - 1)
    assert guard.judge(episodes(0), episodes(1, count=guard.least_episodes)) == "accept"
    assert guard.judge(episodes(0), episodes(1, count=guard.least_episodes - 1)) == "continue"


def test_one_failed_episode_of_the_incumbent_excuses_little():
    guard = KeepBest(FALLS, failure_margin=0.1)
    unlucky = episodes(0, count=1, failures=1)
    assert guard.judge(unlucky, episodes(1, count=40, failures=10)) == "continue"
    assert guard.judge(unlucky, episodes(1, count=40)) == "accept"


@pytest.mark.parametrize("incumbent_rate", [0, 0.05, 0.3])
def test_a_candidate_that_is_worse_by_the_margin_is_rarely_accepted(incumbent_rate):
    guard = KeepBest(FALLS, failure_margin=0.1)
    counts = range(41)
    accepted = [
        [guard.judge(episodes(0, 40, old), episodes(1, 40, new)) == "accept" for new in counts]
        for old in counts
    ]
    old_chances = stats.binom.pmf(counts, 40, incumbent_rate)
    new_chances = stats.binom.pmf(counts, 40, incumbent_rate + 0.1)
    assert old_chances @ np.array(accepted) @ new_chances < 0.15


class Counting(Learner):
    """Each update after the warm-up makes the next policy. A policy's weights are all its number."""

    def __init__(self, **settings):
        start = START.collapsed(np.zeros_like(START.weights.mean))
        super().__init__(Setup(start, None, SEEDS, memory=1, draws=1, adapt=AdaptSettings(**settings)))
        self.state = {"number": np.array(0)}

    @property
    def posterior(self):
        return START.collapsed(np.full_like(START.weights.mean, self.state["number"]))

    def update(self, batch, context):
        self.state = {"number": self.state["number"] + (context.progress >= self.setup.adapt.warm_share)}
        return {}


def number_of(posterior):
    return int(posterior.weights.mean[0])


def played(guarded, outcome, until=None):
    """Episodes of one step. `outcome(episode, policy)` gives the return and whether it fell."""
    steps = guarded.setup.adapt.steps
    blank = replace(Trajectory.blank(1, 1, START.model), lengths=np.ones(1, int))
    policies = []
    for episode in range(until or steps):
        policies.append(number_of(guarded.behaviour(0, episode)))
        reward, fell = outcome(episode, policies[-1])
        batch = replace(blank, rewards=np.full((1, 1), reward, float), terminated=np.array([fell]))
        guarded.update(batch, UpdateContext(progress=episode / steps, visit=episode))
    return policies


@pytest.mark.parametrize(
    ("outcome", "is_kept"),
    [
        (lambda episode, policy: (policy, False), True),
        (lambda episode, policy: (-policy, False), False),
        (lambda episode, policy: (policy, episode == 30), False),
    ],
    ids=["better", "worse", "falls once"],
)
def test_the_trial_keeps_the_last_policy_or_the_start(outcome, is_kept):
    guarded = Guarded(Counting(steps=32, warm_share=0.25, trial_share=0.25), FALLS)
    policies = played(guarded, outcome)
    assert policies == [0] * 7 + list(range(1, 18)) + [18] * 8
    restored = Guarded(Counting(steps=32, warm_share=0.25, trial_share=0.25), FALLS)
    restored.restore(guarded.checkpoint())
    assert number_of(guarded.posterior) == number_of(restored.posterior) == (18 if is_kept else 0)


def test_an_anchored_learner_is_told_of_each_decision():
    class Told(Counting):
        def accept(self):
            told.append(("accept", int(self.state["number"])))

        def revert(self):
            told.append(("revert", int(self.state["number"])))

    told = []
    outcomes = [(10, False), (13, False), (12.5, False), (11, False), (99, True), (5, False)]
    played(Guarded(Told(steps=6, warm_share=0), FALLS), lambda episode, policy: outcomes[episode])
    # After 13 the bar is 12, a third of the way back to 10.
    assert told == [("accept", 1), ("accept", 2), ("revert", 4), ("revert", 5)]


@pytest.mark.parametrize(("rule", "saved"), [(FailureRule(), 3), (FALLS, 0)])
def test_a_live_stop_keeps_an_untried_policy_only_where_nothing_can_fail(rule, saved):
    guarded = Guarded(Counting(steps=100, warm_share=0, trial_share=0.2), rule, is_live=True)
    played(guarded, lambda episode, policy: (10 - abs(policy - 3), False), until=8)
    assert number_of(guarded.best_so_far) == saved


@pytest.mark.parametrize("trial_share", [0, 0.2])
def test_the_measured_episodes_choose_nothing(trial_share):
    guarded = Guarded(Counting(steps=100, trial_share=trial_share), FailureRule(), is_live=True)
    policies = played(guarded, lambda episode, policy: (policy if episode < 90 else -episode, False))
    assert guarded.measured_returns == [-episode for episode in range(90, 100)]
    assert set(policies[90:]) == {number_of(guarded.posterior)} != {0}


@pytest.mark.parametrize(
    ("steps", "falls_at", "is_kept"),
    [(100, None, True), (100, 70, False), (100, 95, False), (40, None, False)],
)
def test_live_failures_call_for_a_long_clean_trial_though_none_was_asked_for(steps, falls_at, is_kept):
    guarded = Guarded(Counting(steps=steps, trial_share=0), FALLS, is_live=True)
    played(guarded, lambda episode, policy: (policy, episode == falls_at))
    assert (number_of(guarded.posterior) > 0) == is_kept
    assert set(guarded.measured_returns) == {number_of(guarded.posterior)}
