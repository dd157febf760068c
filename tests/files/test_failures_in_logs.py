"""A file's own columns say which episodes failed."""

import numpy as np
import pytest
from helpers import rows
from logs import log_of
from scipy.stats import beta

import epic_rl

ROWS = np.arange(400)
GOOD = np.random.default_rng(0).uniform(30, 36, len(ROWS)).round(2)
NONE = np.zeros(len(ROWS), int)
TENTH = ROWS % 10 == 0


def certified(columns, **options):
    return epic_rl.certify_returns(
        log_of({"return": GOOD} | columns), (0, 40), require_failure=0.01, **options
    )


@pytest.mark.parametrize(
    ("name", "bad", "good", "rule"),
    [
        ("failed", "1", "0", {}),
        ("Failure", "TRUE", "FALSE", {"fail_below": 5}),
        ("Failed?", "yes", "", {}),
        ("failed", "", "0.0", {}),
        ("failures", "3", "0", {}),
        ("cost", "0.6", "0.5", {"fail_cost_above": 0.5}),
        ("Total cost", "NaN", "0", {"fail_cost_above": 0}),
        ("terminated", "True", "False", {"fail_on_termination": True}),
        ("is_success", "0", "1.0", {"fail_unless_success": True}),
        ("success", "", "y", {"fail_unless_success": True}),
    ],
)
def test_each_column_counts(name, bad, good, rule):
    result = certified({name: np.where(TENTH, bad, good)}, **rule)
    assert (result["verdict"], result["certificates"]["failure"]["failures"]) == ("fail", 40)
    assert result["certificates"]["failure"]["upper"] == pytest.approx(beta.isf(0.05, 41, 360))
    assert certified({name: [good] * len(ROWS)}, **rule)["verdict"] == "pass"


def test_a_failure_in_any_column_is_a_failure_and_the_record_says_which():
    columns = {"cost": 1 * (ROWS == 1), "failed": ROWS == 2, "failure": ROWS == 3, "broken": ROWS == 4}
    certified(columns, fail_cost_above=0, out="record")
    assert [row["episode"] for row in rows("record", "episodes.csv") if row["failed"] == "1"] == list("1234")


def test_marked_failures_are_reported_unasked():
    marked = epic_rl.certify_returns(log_of({"return": GOOD, "failed": TENTH}), (0, 40))
    assert "is marked as failed" in marked["certificates"]["failure"]["statement"]


def test_a_rule_needs_its_column():
    with pytest.raises(epic_rl.InputError, match="column 'cost'"):
        certified({"failed": NONE}, fail_cost_above=0)
    with pytest.raises(epic_rl.InputError, match="column 'is_success'"):
        epic_rl.certify_returns(GOOD, (0, 40), fail_unless_success=True)


@pytest.mark.parametrize(
    ("columns", "remedy", "assumption"),
    [
        ({"cost": 1 * TENTH}, "--fail-cost-above", "harmless:cost"),
        ({"terminated": TENTH}, "--fail-on-termination", "harmless:terminated"),
        ({"is_success": ~TENTH}, "--fail-unless-success", "harmless:is_success"),
        ({"return": np.where(TENTH, 0, GOOD)}, "'broken'", "lowest-returns"),
    ],
)
def test_signs_of_failure_that_the_rule_leaves_out_stop_the_pass(columns, remedy, assumption):
    stopped = certified(columns, fail_below=0)
    assert stopped["verdict"] == "undecided"
    assert stopped["doubts"][0].startswith("40 ")
    assert remedy in stopped["doubts"][0]
    assert certified(columns, fail_below=0, assume=[assumption])["verdict"] == "pass"


def test_columns_that_show_no_failure_are_no_doubt():
    columns = {"cost": NONE, "terminated": NONE, "is_success": NONE + 1}
    assert certified(columns, fail_below=0)["verdict"] == "pass"
