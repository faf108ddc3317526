# A Velodyne and one camera on a robot. TF must link base_link, velodyne and the camera's optical frame.
# For the LiDAR alone, set topics.color to "".
/**:
  ros__parameters:
    preset: outdoor
    sensor: lidar
    topics:
      color: camera/image_raw
      color_info: camera/camera_info
      points: velodyne_points
    min_range: 1.0
    base_frame: base_link
    tf_mode: full
