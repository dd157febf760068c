"""Each life has four phases, and each phase is several times as long as the replay."""

import math

PUCK = {"factory": "benchmarks.retention.pucks:Puck", "horizon": 40, "return_range": [0, 40]}
QUARTERS = [quarter * math.pi / 2 for quarter in (0, 2, 1, 3)]


def _life(shared, phases, tasks, **sections):
    named = [{"name": name, "tasks": tasks} | own for name, own in zip("ABCD", phases, strict=True)]
    return {"family": shared | {"phases": named}} | sections


LIVES = {
    "hidden-goals": _life(PUCK, [{"parameters": {"hidden_goal": angle}} for angle in QUARTERS], tasks=120),
    "turned-motors": _life(PUCK, [{"parameters": {"turn": angle}} for angle in QUARTERS], tasks=160),
    # Rewards differ a thousandfold in size, and the policy is told its phase.
    "unequal-pay": _life(
        PUCK,
        [
            {"parameters": {"turn": angle, "pay": pay}, "return_range": [0, 40 * pay]}
            for angle, pay in zip(QUARTERS, (100.0, 0.1, 10.0, 1.0), strict=True)
        ],
        tasks=160,
        policy={"task_inputs": ["phase"]},
    ),
}
