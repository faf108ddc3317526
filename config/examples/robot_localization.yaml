# A wheeled robot whose transforms come from two robot_localization filters. One file serves all three nodes:
#   ros2 run robot_localization ekf_node --ros-args -r __node:=ekf_odom --params-file THIS_FILE
#   ros2 run robot_localization ekf_node --ros-args -r __node:=ekf_map -r odometry/filtered:=odometry/map \
#     --params-file THIS_FILE
#   ros2 launch v3reg_ros register.launch.py rig:=my_rig.yaml params_file:=THIS_FILE
# Each *_config holds x, y, z; roll, pitch, yaw; their six velocities; and three accelerations.

v3reg:
  ros__parameters:
    tf_mode: none
    base_frame: base_link
    topics:
      odometry: wheel/odometry
      imu: imu/data
    mapping:
      planar: true

# odom -> base_link, from continuous data alone.
ekf_odom:
  ros__parameters:
    frequency: 30.0
    two_d_mode: true
    publish_tf: true
    map_frame: map
    odom_frame: odom
    base_link_frame: base_link
    world_frame: odom
    odom0: wheel/odometry
    odom0_config: [false, false, false,  false, false, false,  true, true, false,  false, false, true,  false, false, false]
    imu0: imu/data
    imu0_config: [false, false, false,  false, false, false,  false, false, false,  false, false, true,  false, false, false]

# map -> odom, from the same and the pose in the map.
ekf_map:
  ros__parameters:
    frequency: 30.0
    two_d_mode: true
    publish_tf: true
    map_frame: map
    odom_frame: odom
    base_link_frame: base_link
    world_frame: map
    odom0: wheel/odometry
    odom0_config: [false, false, false,  false, false, false,  true, true, false,  false, false, true,  false, false, false]
    imu0: imu/data
    imu0_config: [false, false, false,  false, false, false,  false, false, false,  false, false, true,  false, false, false]
    # It has no rejection threshold, which would refuse the jump of a relocalisation.
    pose0: v3reg/pose
    pose0_config: [true, true, false,  false, false, true,  false, false, false,  false, false, false,  false, false, false]
    pose0_differential: false
    pose0_relative: false
    # A pose carries its frame's stamp, so it arrives after newer odometry.
    smooth_lagged_data: true
    history_length: 2.0
