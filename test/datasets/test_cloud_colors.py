"""Colours as other programs save them."""

import numpy as np
import pytest

from v3reg_ros import Frame
from v3reg_ros.datasets.cloud_files import read_cloud

POINTS = np.random.default_rng(0).normal(size=(50, 3))
COLORS = np.random.default_rng(1).integers(256, size=(50, 3), dtype=np.uint8)
NORMALS = POINTS / np.linalg.norm(POINTS, axis=1, keepdims=True)
PACKED = (COLORS @ np.array([1 << 16, 1 << 8, 1]) + (255 << 24)).astype("u4")
SCALED = {
    "uchar": COLORS,
    "ushort": COLORS.astype("u2") * 257,
    "float": COLORS.astype("f4") / 255,
    "double": COLORS / 1,
}


def records(names, columns):
    return np.rec.fromarrays([*POINTS.T, *columns], names=f"x,y,z,{names}")


@pytest.mark.parametrize("colors", [*SCALED.values(), COLORS.astype(int), np.column_stack([COLORS, COLORS[:, 0]])])
def test_a_frame_takes_colours_of_any_scale_and_drops_those_of_dropped_points(colors):
    points = np.vstack([[np.nan] * 3, POINTS[1:]])
    np.testing.assert_array_equal(Frame.from_points(points, colors=colors).colors, COLORS[1:])


def test_a_frame_refuses_what_are_not_its_colours():
    assert Frame.from_points(POINTS, colors=np.zeros((0, 3))).colors is None
    for colors, cause in ((COLORS[1:], "one for each"), (NORMALS, "give 0 to 1"), (COLORS[:, 0], "one point a row")):
        with pytest.raises(ValueError, match=cause):
            Frame.from_points(POINTS, colors=colors)


@pytest.mark.parametrize(
    ("names", "kind"), [*(("red,green,blue", kind) for kind in SCALED), ("r,g,b", "uchar"), ("rgb", "float")]
)
def test_ply(tmp_path, names, kind):
    rows = records(names, [(PACKED & 0xFFFFFF | 1 << 24).view("f4")] if names == "rgb" else SCALED[kind].T)
    lines = ["ply", "format binary_little_endian 1.0", "element vertex 50"]
    lines += [f"property {'double' if name in 'xyz' else kind} {name}" for name in rows.dtype.names]
    (tmp_path / "a.ply").write_bytes("\n".join([*lines, "end_header\n"]).encode() + rows.tobytes())
    np.testing.assert_array_equal(read_cloud(tmp_path / "a.ply").colors, COLORS)


@pytest.mark.parametrize(("names", "columns"), [("rgba", [PACKED]), ("r,g,b", SCALED["float"].T), ("R,G,B", COLORS.T)])
def test_named_fields_of_pcd_npy_and_csv(tmp_path, names, columns):
    rows = records(names, columns)
    types = [rows.dtype[name] for name in rows.dtype.names]
    header = {
        "FIELDS": rows.dtype.names,
        "SIZE": [it.itemsize for it in types],
        "TYPE": [it.kind.upper() for it in types],
    }
    text = "".join(f"{key} {' '.join(map(str, values))}\n" for key, values in header.items())
    (tmp_path / "a.pcd").write_bytes(f"{text}POINTS 50\nDATA binary\n".encode() + rows.tobytes())
    np.save(tmp_path / "a.npy", rows)
    np.savetxt(
        tmp_path / "a.csv", np.column_stack([POINTS, *columns]), delimiter=",", header=f"//X,Y,Z,{names}", comments=""
    )
    for name in ("a.pcd", "a.npy", "a.csv"):
        np.testing.assert_array_equal(read_cloud(tmp_path / name).colors, COLORS)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([COLORS / 255], COLORS),
        ([SCALED["ushort"]], COLORS),
        ([POINTS[:, 0], COLORS], COLORS),
        ([COLORS, np.full(50, 255)], COLORS),
        ([NORMALS, COLORS], COLORS),
        ([COLORS, NORMALS], COLORS),
        ([NORMALS], None),
        ([COLORS[:, 0]], None),
    ],
)
def test_unnamed_columns(tmp_path, columns, expected):
    np.save(tmp_path / "a.npy", table := np.column_stack([POINTS, *columns]))
    np.savetxt(tmp_path / "a.xyz", table)
    for name in ("a.npy", "a.xyz"):
        np.testing.assert_array_equal(read_cloud(tmp_path / name).colors, expected)
