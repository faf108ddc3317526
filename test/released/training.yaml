# The run in training/, which release 0.1.0 stopped after its first step. Its network is about the smallest there is.
surface: {min_points: 300, max_points: 400}
model:
  width: 64
  vision: {layer: 1, tokens: 48}
  kpconv: {widths: [2, 2, 2], output: 48}
  fusion: {hidden: 2, residual_branch: false}
  transformer: {width: 4, heads: 1, blocks: 1}
training:
  steps: 2
  validation_pairs: 1
  data: {generated: {room: 1}, views: 6, validation_clips: 1}
