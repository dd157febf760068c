"""The replay across tasks, in memory and on disk, and the numbers that stand for a task."""

from collections import Counter
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import toys
from helpers import trainer_of, untrained
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

import epic_rl
from epic_rl.envs.tasks import Task
from epic_rl.envs.tasks.features import TaskFeatures
from epic_rl.rl.episode_replay import EpisodeReplay, episode_rows
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.storage.replay_files import ReplayFiles

MODEL = untrained(toys.Toy()).model
LENGTHS = st.lists(st.integers(1, 6), min_size=1, max_size=12)


def episode(index, length):
    """Its observations and rewards are 10 × its index plus the step, and every other one is terminated."""
    batch = Trajectory.blank(1, 6, MODEL)
    batch.observations[0, :, 0], batch.rewards[0] = 10 * index + np.arange(7), 10 * index + np.arange(6)
    batch.lengths[0], batch.terminated[0] = length, index % 2
    return episode_rows(batch, MODEL, np.array([[index]]))


def filled(lengths, capacity):
    replay = EpisodeReplay(capacity, episode(0, 1), "it")
    for index, length in enumerate(lengths):
        replay.add(episode(index, length))
    return replay


@given(LENGTHS, st.integers(2, 40))
def test_transitions_stay_in_their_episode_and_bootstrap_past_a_time_limit_only(lengths, capacity):
    rows = filled(lengths, capacity).transitions(np.random.default_rng(0), (50,), steps=3, discount=0.5)
    held = [10 * index + step for index, length in enumerate(lengths) for step in range(length + 1)][
        -capacity:
    ]
    for row, seen in enumerate(rows["observations"][:, 0].astype(int)):
        (index, step), length = divmod(seen, 10), lengths[seen // 10]
        taken = min(3, length - step)
        assert seen in held
        assert taken > 0
        assert (rows["next_observations"][row, 0], rows["codes"][row, 0]) == (seen + taken, index)
        assert rows["rewards"][row] == sum((seen + ahead) / 2**ahead for ahead in range(taken))
        assert rows["discounts"][row] == (0 if index % 2 and step + taken == length else 0.5**taken)


def test_an_episodes_last_step_is_no_likelier_than_the_rest():
    rows = filled([1, 3], 10).transitions(np.random.default_rng(0), (8000,), steps=1, discount=0.5)
    assert Counter(rows["observations"][:, 0].tolist()) == approx(
        dict.fromkeys((0, 10, 11, 12), 2000), abs=200
    )


@given(LENGTHS, st.integers(2, 40))
def test_a_sequence_and_its_other_steps_share_one_episode(lengths, capacity):
    found = filled(lengths, capacity).sequences(np.random.default_rng(0), (20,), 4)
    for steps in (found["seen"], found["others"]):
        assert (steps["observations"] // 10 == found["codes"]).all()
        assert (steps["next_observations"] == steps["observations"] + 1).all()
    seen = found["seen"]["observations"][..., 0]
    assert np.array_equal(seen == seen[:, :1] + np.arange(4), found["valid"])


@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=12), st.integers(2, 30))
def test_both_checkpoints_find_their_rows_and_no_file_is_written_twice(blocks, capacity):
    with TemporaryDirectory() as folder:
        replay, unwritten, saves, written = filled([], capacity), (), [], {}
        files = ReplayFiles(Path(folder), replay)
        for index, (length, saved) in enumerate(blocks):
            replay.add(episode(index, length))
            unwritten = files.unwritten(unwritten)
            if saved:
                files.write(unwritten)
                saves.append((replay.end, replay.since(0)))
                for path in Path(folder, "replay").iterdir():
                    assert written.setdefault(path.name, path.stat().st_mtime_ns) == path.stat().st_mtime_ns
        spans = sorted(tuple(map(int, name.split(".")[0].split("-"))) for name in written)
        assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))
        if saves[1:]:
            assert (
                min(int(p.stem.split("-")[1]) for p in Path(folder, "replay").iterdir())
                > saves[-2][0] - capacity
            )
        for end, rows in saves[-2:]:
            loaded = ReplayFiles(Path(folder), fresh := filled([], capacity))
            loaded.go_back_to(end)
            loaded.load()
            np.testing.assert_equal(fresh.since(0), rows)


def test_a_replay_that_cannot_fit_is_refused_before_any_work():
    with pytest.raises(epic_rl.InputError, match=r"fit the limit.*learner\.replay_steps"):
        epic_rl.train(
            "hopper-gravity", method="epic-adaptive", settings={"learner.replay_steps": 10**9}, out="run"
        )
    assert not Path("run").exists()


def test_numbers_vectors_and_categories_all_become_features(toy_family):
    extra = "[family.parameters]\npays = { uniform = [10, 20] }\nlasts = 3\n"
    extra += "label = { choice = ['ice', 'sand'] }\ncost = { choice = [[1, 5], [2, 5]] }"
    features = TaskFeatures(trainer_of(toy_family("Constant", extra)).family.stream)
    assert features.names == ["cost[0]", "label = ice", "label = sand", "pays"]
    task = Task(0, {"pays": 20, "lasts": 3, "label": "sand", "cost": [1, 5]})
    assert features.of(task) == approx([-1, -1, 1, 3**0.5], abs=0.25)


def test_a_heading_wraps_round():
    features = TaskFeatures(trainer_of("ant-direction").family.stream)
    assert features.of(Task(0, {"direction": 0.0})) == approx(features.of(Task(0, {"direction": 2 * np.pi})))
    assert TaskFeatures(trainer_of("ant-forward-backward").family.stream).names == ["cos(direction)"]
