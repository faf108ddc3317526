"""Ray casting against triangles, with Embree through Open3D."""

import numpy as np


class Tracer:
    """vertices: (V, 3). faces: (F, 3). Both sides of a face are hit."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        # Importing Open3D takes a second, which reading a recording should not pay.
        import open3d

        self._tensor = open3d.core.Tensor.from_numpy
        # One thread: scenes are rendered side by side in forked workers, and a thread pool does not survive a fork.
        self._scene = open3d.t.geometry.RaycastingScene(nthreads=1)
        vertices, faces = np.ascontiguousarray(vertices, np.float32), np.ascontiguousarray(faces, np.uint32)
        self._scene.add_triangles(self._tensor(vertices), self._tensor(faces))

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For rays (..., 3): the multiple of each direction at which it hits, the face, and (..., 2) the weights of
        the face's second and third corner. A miss has an infinite distance and face -1.
        """
        rays = np.empty((*np.broadcast_shapes(np.shape(origins), np.shape(directions))[:-1], 6), np.float32)
        rays[..., :3], rays[..., 3:] = origins, directions
        found = self._scene.cast_rays(self._tensor(rays), nthreads=1)
        return found["t_hit"].numpy(), found["primitive_ids"].numpy().view(np.int32), found["primitive_uvs"].numpy()
