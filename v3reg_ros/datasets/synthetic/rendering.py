"""From a scene and a pose to a sample."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from v3reg_ros.datasets.sequence import Sample, Sequence
from v3reg_ros.datasets.synthetic import props
from v3reg_ros.datasets.synthetic.kinds import stream
from v3reg_ros.datasets.synthetic.mesh import Mesh
from v3reg_ros.datasets.synthetic.radiance import observe
from v3reg_ros.datasets.synthetic.scene import Scene
from v3reg_ros.datasets.synthetic.sensors import Camera, Lidar, Sensor
from v3reg_ros.datasets.synthetic.solids import Builder, Solids
from v3reg_ros.geometry.se3 import as_rigid, invert


def usual_sensor(scene: Scene) -> Sensor:
    return Lidar() if scene.outdoor else Camera()


def fit_sensor(scene: Scene, sensor: Sensor | None) -> Sensor:
    """The sensor that views a scene: the one given, but zoomed in if it would see past a photograph's edges."""
    sensor = sensor or usual_sensor(scene)
    if scene.tour and not isinstance(sensor, Camera):
        raise ValueError(f"{scene.name} is for depth cameras: give a Camera, or scan a room, hall or street")
    if isinstance(sensor, Camera) and scene.tour and scene.tour.half_field:
        focal = max(float(sensor.intrinsics[0, 0]), sensor.width / 2 / scene.tour.half_field)
        # A photograph has been through a camera's tone curve already.
        return replace(sensor, focal=focal, contrast=0.0)
    return sensor


def render(
    scene: Scene,
    T_world_sensor: ArrayLike,
    sensor: Sensor | None = None,
    seed: int = 0,
    person: bool = False,
    name: str = "000000",
    stamp: float = 0.0,
) -> Sample:
    """What a camera (x right, y down, z forward) or a LiDAR (x forward, z up) records at a pose.

    The seed, the name and the pose draw the sensor's faults, and where the person stands.
    """
    T, sensor = as_rigid(T_world_sensor, "the sensor's pose"), fit_sensor(scene, sensor)
    camera = sensor.camera if isinstance(sensor, Lidar) else sensor
    T_world_camera = T @ invert(sensor.T_camera_lidar) if isinstance(sensor, Lidar) else T
    # Views that shared their noise and holes would seem to match with no motion between them.
    rng, K = stream(seed, scene.name, name, T.astype(np.float16).tobytes().hex()), camera.intrinsics
    visitor = _visitor(scene, T_world_camera, rng) if person and scene.lighting else None
    mesh = Mesh(visitor, scene.mesh) if visitor else scene.mesh
    hits, image, strength = observe(scene, mesh, T_world_camera, K, camera.shape)
    color = camera.develop(image, hits.distance, rng)
    if isinstance(sensor, Camera):
        return Sample(name, stamp, color, depth=sensor.measure(hits, strength, rng), intrinsics=K, T_world_sensor=T)
    offsets = sensor.measure(mesh.cast_lidar(T, sensor.elevations, sensor.steps), mesh.solids.porosity, rng)
    points, extrinsic = (offsets @ T[:3, :3]).astype(np.float32), sensor.T_camera_lidar
    return Sample(name, stamp, color, points=points, intrinsics=K, T_camera_sensor=extrinsic, T_world_sensor=T)


def record(
    scene: Scene, poses: list[np.ndarray], sensor: Sensor, seed: int = 0, person: bool = False, rate: float = 10.0
) -> Sequence:
    """The sequence that renders each pose when it is asked for. `rate` is in frames a second."""
    names = tuple(f"{index:06d}" for index in range(len(poses)))
    stamps = tuple(index / rate for index in range(len(poses)))

    def load(index: int) -> Sample:
        return render(scene, poses[index], sensor, seed, person, names[index], stamps[index])

    return Sequence(scene.name, "outdoor" if scene.outdoor else "indoor", names, stamps, tuple(poses), load)


def _visitor(scene: Scene, T_world_camera: np.ndarray, rng: np.random.Generator) -> Solids | None:
    """A person on free floor in front of the camera, if there is any."""
    heading = np.arctan2(T_world_camera[1, 2], T_world_camera[0, 2])
    for _ in range(30):
        bearing, distance = heading + rng.uniform(-0.45, 0.45), rng.uniform(1.3, 3.5) * (3 if scene.outdoor else 1)
        x, y = T_world_camera[:2, 3] + distance * np.array([np.cos(bearing), np.sin(bearing)])
        inside = (scene.bounds[0, :2] + 0.3 < (x, y)).all() and (scene.bounds[1, :2] - 0.3 > (x, y)).all()
        if inside and min(scene.solids.clearance(np.array([x, y, z])) for z in (0.45, 0.9, 1.5)) > 0.22:
            if scene.visitor:
                return scene.visitor.moved(x, y, rng.uniform(0, 2 * np.pi))
            builder = Builder(stream(0, scene.name, "clothes"))
            props.person(builder.at(x, y, 0, rng.uniform(0, 2 * np.pi)))
            return builder.solids()
    return None
