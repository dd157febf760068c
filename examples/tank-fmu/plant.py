"""The task of examples/tank.py, on the same tank as an FMU."""

import epic_rl


class Hold(epic_rl.Plant):
    inputs = {"pump": (0, 1)}  # noqa: RUF012 (a constant)
    outputs = ("level",)

    def start(self, rng):
        self.set_point = rng.uniform(0.2, 0.8)
        return {"first_level": self.set_point * rng.uniform(0.2, 0.9)}

    def observe(self, values):
        return [values["level"], self.set_point - values["level"]]

    def reward(self, values):
        return max(0, 1 - 5 * abs(self.set_point - values["level"]))

    def cost(self, values):
        return values["level"] > self.set_point + 0.03

    def state_of(self, observation):  # only `epic calibrate` needs this
        self.set_point = observation.sum()
        return {"first_level": max(observation[0], 0)}
