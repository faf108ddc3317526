"""Fitting the pose stage's coefficients to searches whose truth is known."""
