# An Ouster alone, as ouster_ros publishes it. Start the driver with timestamp_mode TIME_FROM_ROS_TIME, or use PTP:
# by default its stamps count from power-on. For a camera, set topics.color and topics.color_info.
/**:
  ros__parameters:
    preset: outdoor
    sensor: lidar
    topics:
      color: ""
      points: ouster/points
    min_range: 1.0
    base_frame: os_sensor
    tf_mode: full
