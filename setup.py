from glob import glob

from setuptools import find_packages, setup

# scripts/environment.sh reads these two, so they stay plain literals.
REQUIRES = [
    "huggingface-hub>=0.23",
    "jinja2>=3.0",
    "laspy>=2.5",
    "lazrs>=0.6",
    "lz4>=4",
    "matplotlib>=3.6",
    "mcap>=1.2",
    "numba>=0.60",
    "numpy>=1.21",
    "open3d>=0.18",
    "opencv-python-headless>=4.5,<5",
    "pydantic>=2.5",
    "python-neo-lzf>=0.3.5",
    "pyyaml>=5.4",
    "rich>=13",
    "rosbags>=0.11",
    "safetensors>=0.4",
    "scipy>=1.8",
    "threadpoolctl>=3.1",
    "timm>=1.0.20",
    # JetPack's builds are pre-releases, such as 2.5.0a0, which >=2.5 would have pip replace.
    "torch>=2.5.0a0",
    "torchvision>=0.20.0a0",
    "zstandard>=0.20",
]
EXTRAS = {
    "bench": ["evo", "kiss-matcher"],
    "train": ["accelerate>=1.0", "tensorboard>=2.14", "tqdm>=4.60"],
    "dev": ["hypothesis", "mypy", "pytest<9", "ruff", "types-PyYAML"],
}

setup(
    name="v3reg_ros",
    version="0.1.0",
    description="Registration of RGB-D and camera-LiDAR views that barely overlap, as a library and a ROS 2 node",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=["v3reg_ros", "v3reg_ros.*"]),
    package_data={"": ["*.j2", "*.json", "*/*.json", "*/*.safetensors", "*/*.yaml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/v3reg_ros"]),
        ("share/v3reg_ros", ["package.xml"]),
        ("share/v3reg_ros/launch", glob("launch/*.py")),
        ("share/v3reg_ros/config", glob("config/*.*")),
        ("share/v3reg_ros/config/examples", glob("config/examples/*.*")),
    ],
    install_requires=REQUIRES,
    extras_require=EXTRAS,
    entry_points={"console_scripts": ["v3reg = v3reg_ros.cli:main", "v3reg_node = v3reg_ros.ros.node.main:main"]},
    zip_safe=False,
)
