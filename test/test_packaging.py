import ast
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

import v3reg_ros

ROOT = Path(__file__).parents[1]
# `training` is a link within the package, which a glob does not follow.
SOURCES = sorted({*(ROOT / "v3reg_ros").rglob("*.py"), *(ROOT / "v3reg_ros" / "training").rglob("*.py")})
MANIFEST = ElementTree.parse(ROOT / "package.xml")
ROS_MODULES = {each.text.removesuffix("_py") for each in MANIFEST.iter("exec_depend")}
DISTRIBUTIONS = {"cv2": "opencv-python-headless", "yaml": "pyyaml", "PIL": "pillow", "lzf": "python-neo-lzf"}
# What each folder must not import. Imports point one way, from geometry up to ros.
ABOVE = {
    "runtime": {
        "geometry",
        "model",
        "pose",
        "registrar",
        "mapping",
        "evaluation",
        "training",
        "datasets",
        "ros",
        "cli",
    },
    "geometry": {"model", "pose", "registrar", "mapping", "evaluation", "training", "datasets", "ros", "cli"},
    "model": {"pose", "registrar", "mapping", "evaluation", "training", "datasets", "ros", "cli"},
    "pose": {"model", "registrar", "mapping", "evaluation", "training", "datasets", "ros", "cli"},
    "clouds": {"mapping", "evaluation", "training", "ros", "cli"},
    "training": {"ros", "cli"},
    "datasets": {"mapping", "evaluation", "ros", "cli"},
    "mapping": {"evaluation", "ros", "cli"},
    "evaluation": {"ros", "cli"},
    "ros": {"cli"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way_and_only_the_ros_folder_imports_ros():
    for path in SOURCES:
        folder = path.relative_to(ROOT).parts[1]
        for top, *below in imports(path):
            assert not (top == "v3reg_ros" and below[0] in ABOVE.get(folder, ())), (path, below)
            assert folder == "ros" or top.removesuffix("_py") not in ROS_MODULES, (path, top)


def test_the_kernels_need_no_pytorch_and_training_is_seen():
    assert any(path.parent.name == "training" for path in SOURCES)
    kernels = [path for path in SOURCES if path.parent.name in ("geometry", "pose")]
    with_torch = {path.stem for path in kernels if "torch" in [names[0] for names in imports(path)]}
    assert with_torch == {"verifier", "calibration"}, "only the verifier's layers, and the file that holds them"


def test_every_import_is_a_declared_dependency():
    declared = {name.lower().replace("-", "_") for name in re.findall(r'"([\w-]+)', (ROOT / "setup.py").read_text())}
    used = {names[0] for path in (*SOURCES, *ROOT.glob("launch/*.py")) for names in imports(path)}
    used -= sys.stdlib_module_names
    missing = {name for name in used if name.removesuffix("_py") not in ROS_MODULES}
    assert not {name for name in missing if DISTRIBUTIONS.get(name, name).replace("-", "_") not in declared}


def test_the_three_version_numbers_agree():
    assert MANIFEST.findtext("version") == v3reg_ros.__version__
    assert f'version="{v3reg_ros.__version__}"' in (ROOT / "setup.py").read_text()


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    for name in ("v3reg_ros", "config", "launch", "resource"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "setup.cfg", "package.xml", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    files = {path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("*/**/*") if path.is_file()}
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", "."]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    packed = {re.sub(r".*/share/v3reg_ros/", "", name) for name in zipfile.ZipFile(*tmp_path.glob("*.whl")).namelist()}
    assert files - packed == {"resource/v3reg_ros"}
