# A hand-held Orbbec, as orbbec_camera publishes it, with or without depth_registration.
/**:
  ros__parameters:
    preset: indoor
    sensor: rgbd
    topics:
      color: camera/color/image_raw
      color_info: camera/color/camera_info
      depth: camera/depth/image_raw
      depth_info: camera/depth/camera_info
    base_frame: camera_link
    tf_mode: full
