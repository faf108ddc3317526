# TUM RGB-D, as `v3reg convert` writes it and as in its own ROS 1 bags. Depth is aligned to colour.
/**:
  ros__parameters:
    preset: indoor
    sensor: rgbd
    topics:
      color: camera/rgb/image_color
      color_info: camera/rgb/camera_info
      depth: camera/depth/image
      depth_info: ""
    base_frame: openni_camera
    tf_mode: full
