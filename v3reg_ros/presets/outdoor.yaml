# A LiDAR on a vehicle, with or without cameras.
surface:
  voxel: 0.6
  min_points: 1500
  max_points: 9000
  max_range: 80.0
  match_ground: false
pose:
  calibration: outdoor
model:
  vision:
    tokens: 432
  kpconv:
    axes: upright
    spacing: 6.0
  fusion:
    residual_clip: 1.0
  matching:
    patch_pairs: 320
    patch_size: 32
