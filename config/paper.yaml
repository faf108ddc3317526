# V3Reg at the paper's size and with its recipe, for a GPU:
#   v3reg train 3DMATCH/train --held-out 3DMATCH/val --preset config/paper.yaml -o runs/paper
#   Registrar.from_preset("config/paper.yaml", weights="runs/paper/weights.safetensors")
# Only DINOv2 has a ViT-S with 14-pixel patches. For DINOv3, name vit_small_patch16_dinov3.lvd1689m.
surface:
  voxel: 0.05
  max_points: 10000
model:
  width: 256
  vision: {backbone: vit_small_patch14_dinov2.lvd142m, layer: 11, tokens: 256}
  kpconv: {widths: [128, 256, 512, 1024], output: 256, blocks: 2, neighbours: 38, radius: 2.5, axes: sensor}
  fusion: {hidden: 512, residual_clip: 0.1, first_pose: true}
  transformer: {width: 256, heads: 4, blocks: 3}
  matching: {patch_pairs: 256, patch_size: 64, top_k: 3, sinkhorn_rounds: 100, max_matches: 5000, local_poses: 12}
training:
  # 40 epochs of 3DMatch's 20,600 pairs, the first 5 with the backbone frozen.
  steps: 103000
  backbone_from: 12875
  batch: 8
  rate: 1.0e-4
  backbone_rate: 1.0e-5
  warm_up: 0
  precision: bf16
  validate_every: 2575
  validation_pairs: 256
  workers: 8
  data:
    cache: false
    fragment: 50
    new_clips: 4
    views: 4
    validation_clips: 64
    augmentation: {rotation: 360, scale: 0.1, jitter: 0.1, color: 1.0, mirror: 0}
  sampling: {views: 2, overlap: [0.05, 1.0], drop_camera: 0}
  loss: {coarse_circle: 1, fine_circle: 1, bce: 1, coarse_nll: 0, fine_nll: 0, contrast: 0}
