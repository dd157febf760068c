"""Seeded MJCF models that say things in many ways, each with the edits that a person would make to it."""

import numpy as np

TETRAHEDRON = "0 0 0  .1 0 0  0 .15 0  0 0 .2"
SHAPES = ("sphere", "capsule by ends", "box by ends", "ellipsoid", "cylinder", "mesh", "fitted")
INERTIALS = ("inferred", "diagonal", "full", "framed")


def text(*numbers):
    return " ".join(repr(float(number)) for number in np.hstack(numbers))


class GeneratedRobot:
    """`xml` is the file with the field `edited` made `factor` times as large. `keys` lists those fields."""

    def __init__(self, seed, edited=None, factor=1.0):
        self.keys = []
        self._seed = seed
        self._rng = np.random.default_rng(seed)
        self._edited = edited
        self._factor = factor
        self._from_geoms = seed % 3 == 1
        self.xml = self._model()

    def _k(self, key):
        if key not in self.keys:
            self.keys.append(key)
        return self._factor if key == self._edited else 1.0

    def _pose(self):
        return f'pos="{text(self._rng.uniform(-0.1, 0.1, 3))}" euler="{text(self._rng.uniform(-1, 1, 3))}"'

    def _framed(self, inner, scaled=False):
        scale = 'scale="1.3"' if scaled else ""
        return (
            f"<frame {self._pose()} {scale}>{inner}</frame>" if scaled or self._rng.random() < 0.6 else inner
        )

    def _model(self):
        seed = self._seed
        chain = ""
        for index in reversed(range(len(SHAPES))):
            chain = self._link(index, chain)
        slide = self._k("geom.link0.friction")
        return f"""<mujoco>
<compiler angle="{("radian", "degree")[seed % 2]}" fusestatic="{str(seed % 4 == 2).lower()}"
  inertiafromgeom="{"true" if self._from_geoms else "auto"}"/>
<option gravity="{text(self._k("option.gravity") * np.array([0.3, 0, -9.81]))}" integrator="implicitfast"/>
<default>
  <geom contype="0" conaffinity="1"/>
  <default class="limb"><joint damping="0.4" armature="0.02" frictionloss="0.03" stiffness="0.7"/></default>
  <default class="servo"><position kp="9" dampratio="0.8"/></default>
</default>
<asset>
  <mesh name="rock" vertex="{TETRAHEDRON}"/>
  <texture name="tiles" type="2d" builtin="checker" width="4" height="4"/>
  <material name="tiles" texture="tiles"/>
</asset>
<worldbody>
  <geom name="floor" type="plane" size="3 3 1" contype="1" material="tiles"/>
  <light pos="0 0 2"/>
  <body name="target" mocap="true" pos="1 0 1"><geom size="0.02" conaffinity="0"/></body>
  <body name="base" pos="0 0 0.15" childclass="limb">
    <joint name="lift" type="slide" axis="0 0 1"/><geom size="0.16"/><site name="thruster"/>
    <camera name="eye" mode="trackcom" pos="0 -1 0"/>{chain}
  </body>
  <body name="ball" pos="0 1 0.5"><joint name="ball" type="ball" damping="0.1"/><geom size="0.1"/></body>
  <body name="crate" pos="1 1 0.05"><freejoint align="{("true", "false")[seed % 2]}"/>
    {self._framed(self._geom("crate", "box by ends", self._k("body.crate.mass")))}
  </body>
</worldbody>
<contact><pair geom1="floor" geom2="link0" friction="{text(slide * 0.8, slide * 0.5)}"/></contact>
<equality><joint joint1="joint5" joint2="joint6"/></equality>
<tendon>
  <fixed name="cable"><joint joint="joint0" coef="1"/><joint joint="joint1" coef="0.5"/></fixed>
</tendon>
<actuator>{self._actuators()}</actuator>
<sensor>
  <jointpos joint="joint0"/><velocimeter site="thruster"/><accelerometer site="thruster"/>
</sensor>
<keyframe><key name="start" time="0.5" mpos="0.3 0.2 1"/></keyframe>
</mujoco>"""

    def _link(self, index, child):
        name = f"link{index}"
        inertial = "inferred" if index == 0 else INERTIALS[(index + self._seed) % len(INERTIALS)]
        mass = self._k(f"body.{name}.mass")
        payload = ""
        if index == 2:
            load = self._geom("payload", "sphere", self._k("body.payload.mass"))
            payload = f'<body name="payload" {self._pose()}>{load}</body>'
        geom = self._geom(name, SHAPES[(index + self._seed) % len(SHAPES)], mass)
        parts = [
            self._joint(f"joint{index}"),
            self._framed(geom),
            self._inertial(name, inertial, mass),
            payload,
        ]
        body = f'<body name="{name}" {self._pose()}>{"".join(parts)}{child}</body>'
        return self._framed(body, scaled=index == 1 and self._seed % 5 == 3)

    def _geom(self, name, shape, mass):
        size = 1.0 if shape == "mesh" else self._k(f"geom.{name}.size")
        middle = self._rng.uniform(-0.05, 0.05, 3)
        reach = size * self._rng.uniform(0.02, 0.08, 3)
        ends = f'size="{size * 0.03}" fromto="{text(middle - reach, middle + reach)}"'
        form = {
            "sphere": f'size="{size * 0.04}" {self._pose()}',
            "capsule by ends": f'type="capsule" {ends}',
            "box by ends": f'type="box" {ends}',
            "ellipsoid": f'type="ellipsoid" size="{text(reach)}" {self._pose()}',
            "cylinder": f'type="cylinder" size="{text(reach[:2])}" {self._pose()}',
            "mesh": f'type="mesh" mesh="rock" {self._pose()}',
            "fitted": f'type="box" mesh="rock" fitscale="{size}" {self._pose()}',
        }[shape]
        friction = 0.9 * self._k(f"geom.{name}.friction")
        return f'<geom name="{name}" {form} density="{800 * mass}" friction="{friction}"/>'

    def _inertial(self, name, form, mass):
        if form == "inferred":
            return ""
        is_used = not self._from_geoms
        moments = mass * (self._k(f"body.{name}.inertia") if is_used else 1.0)
        centre = self._rng.uniform(-0.05, 0.05, 3)
        if is_used:
            centre *= self._k(f"body.{name}.com")
            centre[1] *= self._k(f"body.{name}.com_y")
        if form == "full":
            inertia = f'fullinertia="{text(moments * np.array([4, 5, 6, 0.3, -0.2, 0.1]) / 1000)}"'
        else:
            inertia = f'diaginertia="{text(moments * np.array([4, 5, 6]) / 1000)}" euler="0.3 0.2 0.1"'
        inertial = f'<inertial pos="{text(centre)}" mass="{0.6 * mass}" {inertia}/>'
        return f"<frame {self._pose()}>{inertial}</frame>" if form == "framed" else inertial

    def _joint(self, name):
        defaults = {"damping": 0.4, "stiffness": 0.7, "armature": 0.02, "frictionloss": 0.03}
        factors = {field: self._k(f"joint.{name}.{field}") for field in defaults}
        written = " ".join(f'{field}="{defaults[field] * k}"' for field, k in factors.items() if k != 1)
        if self._rng.random() < 0.4:
            # The damping is 2 I / τ, and the stiffness is I / (τ ζ)².
            time_constant = 0.2 / factors["damping"]
            ratio = 0.9 * factors["damping"] / np.sqrt(factors["stiffness"])
            written += f' springdamper="{text(time_constant, ratio)}"'
        return f'<joint name="{name}" axis="{text(self._rng.normal(size=3))}" {written}/>'

    def _actuators(self):
        def k(name, *fields):
            return np.prod([self._k(f"actuator.{name}.{field}") for field in fields])

        grip = k("gripper", "gain", "kp")
        return f"""
<motor name="motor" joint="joint0" gear="{2 * k("motor", "gear")}"/>
<general name="plain" tendon="cable" gainprm="{0.7 * k("plain", "gain")}"/>
<motor name="thruster" site="thruster" gear="{text(k("thruster", "gear") * np.array([0, 0, 3, 0, 0, 0.1]))}"/>
<position name="position" joint="joint1" kp="{5 * k("position", "kp", "gain")}"
  kv="{0.2 * k("position", "kv")}"/>
<position name="ratio" class="servo" joint="joint2" kp="{9 * k("ratio", "kp")}"
  dampratio="{0.8 * k("ratio", "kv")}" gear="{k("ratio", "gear")}"/>
<general name="gripper" joint="joint3" biastype="affine" gainprm="{0.04 * grip}"
  biasprm="{text(0.1 * grip, -6 * grip, -0.3 * k("gripper", "kv"))}"/>
<velocity name="velocity" joint="joint4" kv="{0.4 * k("velocity", "kv", "gain")}"/>
<intvelocity name="integral" joint="joint5" kp="{4 * k("integral", "kp", "gain")}"
  kv="{0.1 * k("integral", "kv")}" actrange="-1 1"/>
<damper name="damper" joint="joint6" kv="{0.3 * k("damper", "kv", "gain")}" ctrlrange="0 1"/>
<cylinder name="cylinder" joint="lift" area="{2 * k("cylinder", "gain")}" bias="0.1 -2 -0.5" timeconst="0.1"/>
<muscle name="muscle" joint="joint0" lengthrange="-2 2" force="{3 * k("muscle", "gain")}"/>
<muscle name="automatic" tendon="cable" lengthrange="-2 2" scale="{20 * k("automatic", "gain")}"/>
<adhesion name="adhesion" body="base" gain="{2 * k("adhesion", "gain")}" ctrlrange="0 1"/>
<pid name="pid" joint="joint1" kp="{3 * k("pid", "kp", "gain")}" dampratio="{0.5 * k("pid", "kv")}" ki="0.4"/>
<orientation name="orientation" joint="ball" kp="{2 * k("orientation", "kp", "gain")}"
  kv="{0.1 * k("orientation", "kv")}"/>
<dcmotor name="dcmotor" joint="lift" resistance="2" motorconst="0.1 0.1" input="pos vel"
  controller="{text(2 * k("dcmotor", "kp"), 0, 0.1 * k("dcmotor", "kv"), 0, 0, 0)}"
  gear="{k("dcmotor", "gear")}"/>
"""
