"""The V3Reg network, from images and points to matches."""
