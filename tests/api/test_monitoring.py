"""What `monitor` sees in a log, and what it says."""

import numpy as np
import pytest
from logs import log_of

import epic_rl
from epic_rl.certificates.monitor import first_alarm

ROWS = np.arange(1000)
NONE = np.zeros(len(ROWS), int)


def healthy(count=1000, seed=1):
    return np.random.default_rng(seed).uniform(88, 96, count).round(2)


@pytest.fixture
def signed():
    """Writes a record of healthy episodes."""

    def sign(columns=None, **claims):
        log = log_of({"return": healthy(seed=0)} | (columns or {}))
        return epic_rl.certify_returns(log, (0, 100), out="record", **claims)["certificates"]

    return sign


def monitored(returns, columns=None, **options):
    return epic_rl.monitor("record", returns=log_of({"return": returns} | (columns or {})), **options)


def test_it_says_whether_the_certificate_or_the_requirement_broke(epic, signed):
    lower = signed(require=70)["heldout"]["lower"]
    calm = epic("monitor", "record", "--returns", "record/episodes.csv", "--json")
    assert (calm.returncode, calm.json["broke"], calm.json["alarm_at"]) == (0, [], None)
    slipped = monitored(healthy() - 10)
    assert (slipped["passed"], slipped["broke"]) == (False, ["certificate"])
    assert slipped["alarm_at"] == first_alarm((healthy() - 10) / 100, lower / 100, 1000, 0.05)
    assert monitored(healthy() - 30)["broke"] == ["certificate", "requirement"]
    fallen = epic("monitor", "record", "--returns", "log.csv")
    assert fallen.returncode == 1
    assert "Mean return, required at least 70: ALARM" in fallen.stdout
    assert "the required mean return is not met" in fallen.stderr


def test_a_requirement_above_the_certificate_can_break_alone(signed):
    signed({"failed": ROWS % 20 == 0}, require_failure=0.001)
    assert monitored(healthy(), {"failed": ROWS % 25 == 0})["broke"] == ["requirement"]


def test_one_loss_below_the_range_alarms(signed):
    signed(require=70)
    result = monitored(np.where(ROWS == 700, -1, healthy()))
    assert (result["alarm_at"], result["broke"]) == (701, ["certificate"])
    assert "-1 lies below the range [0, 100]" in result["unmet"][0]
    assert monitored(np.where(ROWS == 700, 0, healthy()))["passed"]
    assert "requirement" in monitored(np.where(ROWS % 100 == 50, -50_000, healthy()))["broke"]


def test_a_certificate_of_the_clipped_mean_alone_expects_such_losses(signed):
    returns = np.where(ROWS % 200 == 0, -1, healthy())
    signed({"return": returns})
    assert monitored(returns)["passed"]


@pytest.mark.parametrize(
    ("kind", "claims"), [("quantile", {"quantile": 0.05}), ("cvar", {"cvar": 0.1, "cvar_threshold": 89})]
)
def test_a_tail_that_falls_alarms_though_the_mean_holds(signed, kind, claims):
    signed(**claims)
    assert monitored(healthy())["passed"]
    alarms = monitored(np.where(ROWS % 8 == 7, 40, 100))["alarms"]
    assert alarms["heldout"] is None
    assert alarms[kind] is not None


@pytest.mark.parametrize(
    "columns",
    [
        {"cost": NONE + 2},
        {"cost": [""] * len(ROWS)},
        {"Failed": ["TRUE"] * len(ROWS)},
        {"cost": NONE, "failed": NONE + 1},
        {"cost": NONE + 2, "failed": NONE},
    ],
)
def test_a_failure_in_any_column_alarms_and_shares_delta(signed, columns):
    upper = signed({"cost": NONE}, fail_cost_above=0)["failure"]["upper"]
    expected = first_alarm(np.zeros(50), 1 - upper, 1000, 0.025)
    assert monitored(healthy(), columns)["alarms"] == {"heldout": None, "failure": expected}
    assert monitored(healthy(), dict.fromkeys(columns, NONE))["passed"]


def test_a_log_that_hides_failures_does_not_pass_and_those_that_it_shows_alarm(signed):
    signed({"cost": NONE}, fail_cost_above=0, fail_below=80)
    blind = monitored(healthy())
    assert (blind["passed"], blind["alarm_at"]) == (False, None)
    assert "'failed', or else 'cost'" in blind["unmet"][0]
    assert monitored(np.where(ROWS % 20 == 0, 79, healthy()))["alarms"]["failure"] is not None


def test_one_poor_machine_is_no_alarm_once_the_rows_are_grouped(epic, signed):
    signed()
    fleet = {"rig": ROWS // 50}
    returns = np.where(fleet["rig"] == 5, 0, healthy())
    apart = monitored(returns, fleet)
    assert apart["alarm_at"] > 250
    assert "--group 'rig'" in apart["doubts"][0]
    assert monitored(returns, fleet, group="rig")["passed"]
    assert not monitored(healthy(), fleet)["passed"]
    for command in (["monitor", "record"], ["certify", "--range", 0, 100, "--require", 70]):
        assert epic(*command, "--returns", "log.csv", "--assume", "independent:rig").returncode == 0


def test_a_certificate_about_machines_needs_them_named(signed):
    signed({"rig": ROWS % 50}, group="rig")
    assert "--group" in monitored(healthy())["unmet"][0]
    assert monitored(healthy(), assume=["independent:machine"])["passed"]


@pytest.mark.parametrize(("size", "fall"), [(1, 20), (3, 20), (8, 92), (40, 20), (1000, 20)])
def test_a_fleet_that_decays_together_alarms_soon(signed, size, fall):
    signed({"rig": ROWS % 50}, group="rig")
    rows = np.arange(3300)
    group = rows % size
    decayed = np.maximum(healthy(3300) - fall * (rows >= 3000), 0)
    assert epic_rl.monitor("record", returns=decayed, group=group)["alarm_at"] > 3000
    # The certified mean is about 85, so it survives this.
    assert epic_rl.monitor("record", returns=healthy(3300) - 4 * (rows >= 3000), group=group)["passed"]


def test_a_few_machines_that_were_always_poor_do_not_pass(signed):
    signed({"rig": ROWS % 50}, group="rig")
    result = epic_rl.monitor("record", returns=healthy() - 30, group=ROWS % 3)
    assert (result["passed"], result["alarm_at"]) == (False, None)
    assert "too few" in result["unmet"][0]
    assert epic_rl.monitor("record", returns=healthy() - 30, group=ROWS % 20)["alarm_at"] is not None


def test_the_share_of_good_machines_is_watched(signed):
    assert signed({"rig": ROWS % 40}, group="rig", good_return=75)["good_share"]["lower"] > 0.9
    rigs = np.arange(6000) // 60
    assert epic_rl.monitor("record", returns=healthy(6000), group=rigs)["passed"]
    split = epic_rl.monitor("record", returns=np.where(rigs % 2, 100, 68), group=rigs)
    assert split["alarms"]["heldout"] is None
    assert split["alarms"]["good_share"] is not None
