# SAGE's parts and losses, for a GPU:
#   v3reg train 3DMATCH/train --held-out 3DMATCH/val --preset config/sage.yaml -o runs/sage
# The semantics are lifted DINO tokens. For Sonata's, which need no camera, set model.sage.given_width to 1024.
surface:
  voxel: 0.05
  max_points: 10000
model:
  width: 256
  kpconv: {widths: [128, 256, 512, 1024], output: 256, blocks: 2, neighbours: 38, radius: 2.5, axes: sensor}
  fusion: {hidden: 256, gate: false}
  transformer: {width: 256, heads: 4, blocks: 3, rope: false}
  sage: {kpconv: true, experts: 4, gaussian_matching: true}
  matching: {patch_pairs: 256, patch_size: 64, top_k: 3, sinkhorn_rounds: 100, max_matches: 6000, local_poses: 12}
training:
  # 45 epochs of 3DMatch's 20,600 pairs. The rate falls as a cosine, where the paper's falls by 5% an epoch.
  steps: 927000
  rate: 1.0e-4
  weight_decay: 0
  warm_up: 0
  seed: 7351
  precision: bf16
  validate_every: 20600
  validation_pairs: 256
  workers: 8
  data:
    cache: false
    fragment: 50
    new_clips: 0.5
    views: 4
    validation_clips: 64
    augmentation: {mirror: 0}
  sampling: {views: 2, overlap: [0.1, 1.0], drop_camera: 0}
  loss: {coarse_circle: 1, circle_scale: 80, fine_nll: 1, balance: 0.01, coarse_nll: 0, contrast: 0}
