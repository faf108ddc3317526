# V3Reg at the paper's size, for a GPU: Registrar.from_preset("config/paper.yaml").
# Only DINOv2 has a ViT-S with 14-pixel patches. For DINOv3, name vit_small_patch16_dinov3.lvd1689m.
surface:
  voxel: 0.05
  max_points: 10000
model:
  width: 256
  vision: {backbone: vit_small_patch14_dinov2.lvd142m, layer: 11, tokens: 256}
  kpconv: {widths: [128, 256, 512, 1024], blocks: 2, neighbours: 38, radius: 2.5}
  fusion: {hidden: 512, residual_clip: 0.1}
  transformer: {width: 256, heads: 4, blocks: 3}
  matching: {patch_pairs: 256, patch_size: 64, top_k: 3, sinkhorn_rounds: 100, max_matches: 5000}
