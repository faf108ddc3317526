# A hand-held RealSense, as realsense2_camera publishes it by default: depth is not aligned, and has its own calibration.
# A D405 names its colour image_rect_raw, which is found too.
# On a robot, set base_frame to base_link, and with wheel odometry also tf_mode to map_to_odom.
/**:
  ros__parameters:
    preset: indoor
    sensor: rgbd
    topics:
      color: camera/camera/color/image_raw
      color_info: camera/camera/color/camera_info
      depth: camera/camera/depth/image_rect_raw
      depth_info: camera/camera/depth/camera_info
    base_frame: camera_link
    tf_mode: full
