# KITTI, as `v3reg convert` and kitti2bag write it. The images are rectified, and TF already holds the baseline.
/**:
  ros__parameters:
    preset: outdoor
    sensor: lidar
    topics:
      color: kitti/camera_color_left/image_raw
      color_info: kitti/camera_color_left/camera_info
      points: kitti/velo/pointcloud
    rectified: true
    base_frame: base_link
    tf_mode: full
