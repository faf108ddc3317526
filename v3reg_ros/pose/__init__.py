"""From matches to a judged pose: hypotheses, refinement, verification and covariance."""
