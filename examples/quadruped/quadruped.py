"""A twelve-joint quadruped that follows a commanded velocity."""

import numpy as np

import epic_rl

LIFT = np.array([0.0, 0.18, -0.36])  # folds a leg straight up
REACH = np.tile([0.25, 0.5, 0.4], 4)  # radians that a whole action adds to each joint's target
TROT = np.array([0, np.pi, np.pi, 0])  # diagonal legs swing together
STRIDES_A_SECOND = 3
COMMANDS = ("forward", "sideways", "turn")  # in m/s, m/s and rad/s


class Walk(epic_rl.Robot):
    substeps, actions, fields = 4, 12, ("xmat",)
    parameters = dict.fromkeys(COMMANDS, 0.0)
    stand = np.tile([0.0, 0.94, -1.6], 4)

    def start(self, model, rng):
        qpos = model.key_qpos[0].copy()
        qpos[7:] += rng.uniform(-0.1, 0.1, 12)
        return qpos, np.zeros(model.nv)

    def begin(self, data):
        self.command = np.column_stack([data.task[name] for name in COMMANDS])
        self.phase = np.zeros((len(data.qpos), 1))
        self.update(data)

    def control(self, data):
        # A clock lifts the feet in turn, which spares the policy from discovering a gait.
        self.phase += 2 * np.pi * STRIDES_A_SECOND * data.dt
        lift = np.maximum(np.sin(self.phase + TROT), 0)[:, :, None] * LIFT
        return self.stand + lift.reshape(-1, 12) + REACH * data.action

    def update(self, data):
        rotation = data.xmat[:, 1].reshape(-1, 3, 3)
        self.up = rotation[:, 2]  # like the velocity, in the trunk's frame
        self.velocity = np.einsum("nij,ni->nj", rotation, data.qvel[:, :3])
        self.error = np.linalg.norm(self.velocity[:, :2] - self.command[:, :2], axis=1)

    def observe(self, data):
        clock = [np.sin(self.phase), np.cos(self.phase)]
        return np.hstack([self.command, self.velocity, self.up, data.qpos[:, 7:], data.qvel[:, 3:], *clock])

    def reward(self, data):
        turning = np.abs(data.qvel[:, 5] - self.command[:, 2])
        upright, effort = np.exp(-20 * (1 - self.up[:, 2])), np.mean(data.action**2, axis=1)
        return 0.5 * np.exp(-2 * self.error) + 0.15 * np.exp(-turning) + 0.25 * upright + 0.1 * (1 - effort)

    def cost(self, data):
        return self.error

    def terminated(self, data):
        return (data.qpos[:, 2] < 0.15) | (self.up[:, 2] < 0.5)
