# 3DMatch's RGB-D folders, as `v3reg convert` writes them.
/**:
  ros__parameters:
    preset: indoor
    sensor: rgbd
    topics:
      color: color/image
      color_info: color/camera_info
      depth: depth/image
      depth_info: depth/camera_info
    base_frame: base_link
    tf_mode: full
