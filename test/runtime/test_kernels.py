import os
import subprocess
import sys

import numpy as np
import pytest

from v3reg_ros.geometry.voxels import group
from v3reg_ros.runtime import kernels


def test_a_kernel_compiles_for_no_other_types_later():
    with pytest.raises(TypeError, match="No matching definition"):
        group(np.zeros(3, np.float32))


def test_a_kernels_cache_follows_the_modules_that_it_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "_PACKAGE", tmp_path)
    (tmp_path / "a.py").write_text("from v3reg_ros.b import helper")
    (tmp_path / "b.py").write_text("import v3reg_ros.c as c")
    versions = set()
    for constant in (1, 2):
        (tmp_path / "c.py").write_text(f"LIMIT = {constant}")
        kernels._version.cache_clear()
        versions.add(kernels._version(tmp_path / "a.py"))
    assert len(versions) == 2


@pytest.mark.slow
def test_only_the_first_start_compiles_and_says_so_and_nothing_is_written_beside_the_code(tmp_path):
    code = "import numpy; from v3reg_ros.geometry.voxels import group; group(numpy.arange(3))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    runs = [
        subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True) for _ in "12"
    ]
    assert [b"compiling" in run.stderr for run in runs] == [True, False]
    assert list(tmp_path.rglob("*.nbi")) and not list(kernels._PACKAGE.rglob("*.nbi"))
