# A Livox alone, as livox_ros_driver2 publishes it with xfer_format 0, which is PointCloud2. The driver publishes no TF.
# For a camera, set topics.color and topics.color_info.
/**:
  ros__parameters:
    preset: outdoor
    sensor: lidar
    topics:
      color: ""
      points: livox/lidar
    min_range: 0.5
    base_frame: livox_frame
    tf_mode: full
