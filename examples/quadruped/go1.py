"""The same task for a Unitree Go1, whose file has no motors' data and no pose to stand in."""

import mujoco
import numpy as np
from quadruped import Walk

ROTOR_INERTIA = 1.118e-4  # kg m²
MOTORS = {"hip": (6, 23.7), "thigh": (6, 23.7), "calf": (9, 35.55)}  # the gear ratio, and the most N m


class Go1Walk(Walk):
    stand = np.tile([0.0, 0.88, -1.55], 4)

    def edit(self, spec, task):
        spec.option.timestep = 0.005
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        for geom in spec.geoms:
            geom.conaffinity *= geom.name == "floor"  # its parts meet the floor, and not one another
        for joint in spec.joints[1:]:
            gear, torque = MOTORS[joint.name.split("_")[1]]
            joint.armature = ROTOR_INERTIA * gear**2
            joint.actfrcrange = (-torque, torque)

    def start(self, model, rng):
        joints = self.stand + rng.uniform(-0.1, 0.1, 12)
        return np.concatenate([(0, 0, 0.35, 1, 0, 0, 0), joints]), np.zeros(model.nv)
