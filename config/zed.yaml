# A hand-held ZED, as zed_wrapper 5.1 and later publish it. Depth is aligned to the rectified left image.
# Start the driver with publish_tf:=false, or it publishes map -> odom -> zed_camera_link too.
# Before 5.1, the colour topics are zed/zed_node/rgb/image_rect_color and zed/zed_node/rgb/camera_info.
/**:
  ros__parameters:
    preset: indoor
    sensor: rgbd
    topics:
      color: zed/zed_node/rgb/color/rect/image
      color_info: zed/zed_node/rgb/color/rect/camera_info
      depth: zed/zed_node/depth/depth_registered
      depth_info: ""
    base_frame: zed_camera_link
    tf_mode: full
