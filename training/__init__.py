"""Training: `v3reg train`. Installed as `v3reg_ros.training`. See docs/training.md."""
