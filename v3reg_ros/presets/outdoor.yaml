# A LiDAR on a vehicle, with or without cameras.
surface:
  voxel: 0.6
  min_points: 1500
  max_points: 9000
  max_range: 80.0
  match_ground: false
pose:
  calibration: outdoor
  min_confidence: 0.9
  matches: 800
  consensus_poses: 48
  voted_poses: 96
  shortlist: 20
  coarse_steps: 7
  finalists: 6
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
    max_matches: 2000
training:
  steps: 700
  warm_up: 30
  validate_every: 350
  validation_pairs: 24
  data:
    generated: {street: 28}
    views: 12
    validation_clips: 3
    augmentation: {crop: 0.4, cameraless: 0.5}
  sampling: {overlap: [0.03, 0.35], drop_camera: 0.15}
