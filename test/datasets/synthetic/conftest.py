import zipfile

import cv2
import numpy as np
import pytest

from v3reg_ros.cli import main
from v3reg_ros.datasets import synthetic

# A cube with y up, whose +z face is textured.
CUBE = """mtllib cube.mtl
v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nv 0 0 1\nv 1 0 1\nv 1 1 1\nv 0 1 1
vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1
usemtl body
f 1 4 3 2\nf 1 2 6 5\nf 4 8 7 3\nf 1 5 8 4\nf 2 3 7 6
usemtl front
f 5/1 6/2 7/3 8/4
"""
MATERIALS = "newmtl body\nKd 0.2 0.4 0.8\nnewmtl front\nmap_Kd front.png\n"
MODELS = [
    ("Bedroom", "Wardrobe", 100, 50, 180),
    ("Living room", "Sofa", 200, 90, 60),
    ("Living room", "Chair", 45, 45, 80),
    ("Office", "Desk", 140, 70, 75),
    ("Kitchen", "Toaster", 25, 15, 18),
    ("Vehicles", "Bus", 250, 1200, 300),
]


@pytest.fixture(scope="package")
def sources(tmp_path_factory):
    """A folder with a furniture library of cubes, and one photograph."""
    folder = tmp_path_factory.mktemp("sources")
    keys = ("category", "name", "width", "depth", "height", "model", "creator")
    lines = [
        f"{key}#{number}={value}"
        for number, model in enumerate(MODELS, 1)
        for key, value in zip(keys, (*model, "/cube/cube.obj", "Ada"), strict=True)
    ]
    red_top_left = np.full((32, 32, 3), 255, np.uint8)
    red_top_left[:16, :16, :2] = 0
    with zipfile.ZipFile(folder / "cubes.sh3f", "w") as library:
        library.writestr("PluginFurnitureCatalog.properties", "\n".join(["license=Public domain", *lines]))
        library.writestr("cube/cube.obj", CUBE)
        library.writestr("cube/cube.mtl", MATERIALS)
        library.writestr("cube/front.png", cv2.imencode(".png", red_top_left)[1].tobytes())
    photo = synthetic.demo_sequence(synthetic.Camera.ideal())[0]
    cv2.imwrite(str(folder / "frame-000000.color.png"), photo.color[..., ::-1])
    cv2.imwrite(str(folder / "frame-000000.depth.png"), (1000 * photo.depth).astype(np.uint16))
    return folder


@pytest.fixture(scope="package")
def assets(sources):
    assert main(["assets", str(sources), str(sources), "-o", str(sources / "assets.npz")]) == 0
    return synthetic.load_assets(sources / "assets.npz")
