# A larger indoor network, from the start, on furnished scenes. It wants a GPU with 16 cores beside it:
#   v3reg train RECORDING... --assets assets.npz --preset config/indoor_training.yaml -o runs/indoor
model:
  vision: {adapter_rank: 16, split: 2}
  transformer: {width: 96, blocks: 3, to_points: true}
training:
  steps: 12000
  batch: 16
  rate: 2.0e-3
  adapter_rate: 1.0e-3
  warm_up: 100
  precision: bf16
  validate_every: 1000
  validation_pairs: 64
  checkpoint_every: 500
  workers: 14
  data:
    generated: {flat: 30, home: 20, office: 12, lounge: 10, desk: 6, photo: 14, room: 4, hall: 2, tabletop: 2}
    views: 24
    validation_clips: 7
    cache: false
    new_clips: 0.3
    pool: 600
    augmentation: {scale: 0.2, zoom: 0.15}
  sampling: {views: 4, recorded: 0.06, unrelated: 0.15, drop_camera: 0.15}
