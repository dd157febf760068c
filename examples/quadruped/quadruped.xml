<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>
  <default>
    <!-- Only the feet collide. The task ends an episode before anything else would. -->
    <geom contype="0" conaffinity="0" rgba="0.2 0.45 0.7 1"/>
    <joint damping="0.1" armature="0.01"/>
    <position kp="60" kv="1.5" forcerange="-25 25"/>
    <default class="foot">
      <!-- With priority, a contact takes the foot's friction and not the larger of the two. -->
      <geom type="sphere" pos="0 0 -0.2" size="0.022" mass="0.05" contype="1" priority="1" rgba="0.1 0.1 0.1 1"/>
    </default>
  </default>
  <asset>
    <texture name="grid" type="2d" builtin="checker" width="64" height="64" rgb1="0.9 0.9 0.9" rgb2="0.75 0.75 0.75"/>
    <material name="grid" texture="grid" texrepeat="2 2" texuniform="true"/>
  </asset>
  <worldbody>
    <light directional="true" pos="0 0 3" dir="0 0.3 -1"/>
    <geom name="floor" type="plane" size="0 0 1" material="grid" conaffinity="1" rgba="1 1 1 1"/>
    <body name="trunk" pos="0 0 0.3">
      <freejoint/>
      <camera name="track" mode="trackcom" pos="0 -1.4 0.6" xyaxes="1 0 0 0 0.4 1"/>
      <geom type="box" size="0.22 0.08 0.05" mass="5"/>
      <body name="front_left_hip" pos="0.22 0.09 0">
        <joint name="front_left_hip" axis="1 0 0" range="-0.6 0.6"/>
        <geom type="sphere" size="0.04" mass="0.6"/>
        <body name="front_left_thigh" pos="0 0.07 0">
          <joint name="front_left_thigh" axis="0 1 0" range="-0.6 2"/>
          <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.022" mass="0.8"/>
          <body name="front_left_shin" pos="0 0 -0.2">
            <joint name="front_left_knee" axis="0 1 0" range="-2.7 -0.6"/>
            <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.013" mass="0.15"/>
            <geom name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.22 -0.09 0">
        <joint name="front_right_hip" axis="1 0 0" range="-0.6 0.6"/>
        <geom type="sphere" size="0.04" mass="0.6"/>
        <body name="front_right_thigh" pos="0 -0.07 0">
          <joint name="front_right_thigh" axis="0 1 0" range="-0.6 2"/>
          <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.022" mass="0.8"/>
          <body name="front_right_shin" pos="0 0 -0.2">
            <joint name="front_right_knee" axis="0 1 0" range="-2.7 -0.6"/>
            <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.013" mass="0.15"/>
            <geom name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_left_hip" pos="-0.22 0.09 0">
        <joint name="rear_left_hip" axis="1 0 0" range="-0.6 0.6"/>
        <geom type="sphere" size="0.04" mass="0.6"/>
        <body name="rear_left_thigh" pos="0 0.07 0">
          <joint name="rear_left_thigh" axis="0 1 0" range="-0.6 2"/>
          <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.022" mass="0.8"/>
          <body name="rear_left_shin" pos="0 0 -0.2">
            <joint name="rear_left_knee" axis="0 1 0" range="-2.7 -0.6"/>
            <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.013" mass="0.15"/>
            <geom name="rear_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_right_hip" pos="-0.22 -0.09 0">
        <joint name="rear_right_hip" axis="1 0 0" range="-0.6 0.6"/>
        <geom type="sphere" size="0.04" mass="0.6"/>
        <body name="rear_right_thigh" pos="0 -0.07 0">
          <joint name="rear_right_thigh" axis="0 1 0" range="-0.6 2"/>
          <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.022" mass="0.8"/>
          <body name="rear_right_shin" pos="0 0 -0.2">
            <joint name="rear_right_knee" axis="0 1 0" range="-2.7 -0.6"/>
            <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.013" mass="0.15"/>
            <geom name="rear_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="front_left_hip" joint="front_left_hip"/>
    <position name="front_left_thigh" joint="front_left_thigh"/>
    <position name="front_left_knee" joint="front_left_knee"/>
    <position name="front_right_hip" joint="front_right_hip"/>
    <position name="front_right_thigh" joint="front_right_thigh"/>
    <position name="front_right_knee" joint="front_right_knee"/>
    <position name="rear_left_hip" joint="rear_left_hip"/>
    <position name="rear_left_thigh" joint="rear_left_thigh"/>
    <position name="rear_left_knee" joint="rear_left_knee"/>
    <position name="rear_right_hip" joint="rear_right_hip"/>
    <position name="rear_right_thigh" joint="rear_right_thigh"/>
    <position name="rear_right_knee" joint="rear_right_knee"/>
  </actuator>
  <keyframe>
    <key name="stand" qpos="0 0 0.3 1 0 0 0  0 0.94 -1.6  0 0.94 -1.6  0 0.94 -1.6  0 0.94 -1.6"/>
  </keyframe>
</mujoco>
