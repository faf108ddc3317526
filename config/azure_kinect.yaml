# A hand-held Azure Kinect, as azure_kinect_ros_driver publishes it. Both images are distorted, each by its own lens.
# rgb_camera_link and depth_camera_link are its optical frames.
/**:
  ros__parameters:
    preset: indoor
    sensor: rgbd
    topics:
      color: rgb/image_raw
      color_info: rgb/camera_info
      depth: depth/image_raw
      depth_info: depth/camera_info
    base_frame: camera_base
    tf_mode: full
