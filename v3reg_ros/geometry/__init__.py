"""SE(3), cameras, voxels, neighbours and normals."""
