import struct

import laspy
import lzf
import numpy as np
import open3d
import pytest
from laspy.vlrs.known import WktCoordinateSystemVlr

from v3reg_ros.datasets.cloud_files import WRITABLE, read_cloud, write_cloud
from v3reg_ros.datasets.clouds import Cloud

UTM = np.array([456789.1, 5431234.5, 115.0])


def cloud(shift=0.0, count=300):
    random = np.random.default_rng(0)
    return Cloud(random.normal(0, 5, (count, 3)) + shift, random.integers(256, size=(count, 3), dtype=np.uint8))


def pcd(rows, encoding):
    """As PCL lays out a structured array."""
    kinds = [rows.dtype[name] for name in rows.dtype.names]
    header = (
        f"# .PCD v0.7\nVERSION 0.7\nFIELDS {' '.join(rows.dtype.names)}\n"
        f"SIZE {' '.join(str(it.base.itemsize) for it in kinds)}\n"
        f"TYPE {' '.join(it.base.kind.upper() for it in kinds)}\n"
        f"COUNT {' '.join(str(it.itemsize // it.base.itemsize) for it in kinds)}\n"
        f"WIDTH {len(rows)}\nHEIGHT 1\nPOINTS {len(rows)}\nDATA {encoding}\n"
    ).encode()
    if encoding == "ascii":
        table = np.column_stack([rows[name].astype(float) for name in rows.dtype.names])
        if "rgb" in rows.dtype.names and rows.dtype["rgb"].kind == "f":
            # These floats are subnormal, and a cast gives 0 where the process flushes those.
            before = sum(rows[name][0].size for name in rows.dtype.names[: rows.dtype.names.index("rgb")])
            table[:, before] = rows["rgb"].view("<u4") * 2.0**-149
        return header + "".join("\t".join(map(repr, row)) + " \r\n" for row in table.tolist()).encode()
    if encoding == "binary":
        return header + rows.tobytes()
    fields = b"".join(rows[name].tobytes() for name in rows.dtype.names)
    packed = lzf.compress(fields, 2 * len(fields))
    return header + struct.pack("<II", len(packed), len(fields)) + packed


def saved(path, written):
    """In every form that can be read, by the file's name."""
    if path.name == "text.ply":
        header = f"ply\nformat ascii 1.0\nelement vertex {len(written.points)}\n"
        header += "".join(f"property double {axis}\n" for axis in "xyz") + "end_header"
        np.savetxt(path, written.points, "%.17g", header=header, comments="")
    elif path.stem in ("ascii", "binary", "binary_compressed"):
        path.write_bytes(pcd(np.rec.fromarrays(written.points.T, names="x,y,z"), path.stem))
    elif path.suffix == ".npy":
        np.save(path, written.points)
    elif path.suffix == ".xyz":
        np.savetxt(path, written.points, "%.17g")
    else:
        write_cloud(path, written)
    return path


FORMS = ["text.ply", "ascii.pcd", "binary.pcd", "binary_compressed.pcd", "a.npy", "a.xyz"]
FORMS += [f"a{suffix}" for suffix in WRITABLE]


@pytest.mark.parametrize("name", FORMS)
def test_georeferenced_points_are_exact_in_every_form(tmp_path, name, caplog):
    read = read_cloud(saved(tmp_path / name, cloud(UTM)))
    np.testing.assert_allclose(read.points, cloud(UTM).points, rtol=0, atol=1e-6 * name.endswith((".las", ".laz")))
    assert not caplog.text


@pytest.mark.parametrize("shift", [0, UTM])
@pytest.mark.parametrize("suffix", WRITABLE)
def test_what_is_written_reads_the_same_here_and_in_other_libraries(tmp_path, suffix, shift):
    path, written = tmp_path / f"a{suffix}", cloud(shift)
    write_cloud(path, written)
    if suffix in (".las", ".laz"):
        other = laspy.read(path)
        assert other.header.are_points_compressed == (suffix == ".laz")
        points, colors = other.xyz, np.column_stack([other.red, other.green, other.blue]) / 65535
    else:
        other = open3d.io.read_point_cloud(str(path))
        points, colors = np.asarray(other.points), np.asarray(other.colors)
    np.testing.assert_allclose(points, written.points, rtol=0, atol=1e-6)
    np.testing.assert_allclose(255 * colors, written.colors)
    np.testing.assert_array_equal(read_cloud(path).colors, written.colors)
    write_cloud(path, Cloud(written.points))
    assert read_cloud(path).colors is None


def test_las_holds_a_cloud_that_is_hundreds_of_kilometres_long(tmp_path):
    points = cloud().points * (1e4, 1, 1) + UTM
    np.testing.assert_allclose(read_cloud(saved(tmp_path / "a.las", Cloud(points))).points, points, rtol=0, atol=1e-3)
    with pytest.raises(ValueError, match="cannot hold to 1 mm"):
        write_cloud(tmp_path / "a.las", Cloud(100 * points))


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
@pytest.mark.parametrize("seed", range(6))
def test_a_pcd_may_have_any_fields_in_any_order(tmp_path, seed, encoding):
    random, written = np.random.default_rng(seed), cloud()
    fields = [(axis, random.choice(["<f4", "<f8"])) for axis in "xyz"]
    fields += [("rgb", "<f4" if seed % 2 else "<u4"), ("ring", "<u2"), ("_", "u1", (3,)), ("fpfh", "<f4", (5,))]
    rows = np.zeros(300, [fields[index] for index in random.permutation(len(fields))])
    rows["x"], rows["y"], rows["z"] = written.points.T
    rows["rgb"] = (written.colors @ np.array([65536, 256, 1])).astype("<u4").view(rows.dtype["rgb"])
    (tmp_path / "a.pcd").write_bytes(pcd(rows, encoding))
    read = read_cloud(tmp_path / "a.pcd")
    np.testing.assert_array_equal(read.points, np.column_stack([rows[axis] for axis in "xyz"]))
    np.testing.assert_array_equal(read.colors, written.colors)


@pytest.mark.parametrize("name", FORMS)
def test_a_file_that_is_cut_anywhere_is_refused_or_read_with_a_note(tmp_path, name, caplog):
    path = saved(tmp_path / name, cloud(UTM))
    whole = path.read_bytes()
    for size in [0, 1, len(whole) - 5, *np.random.default_rng(0).integers(len(whole), size=25), *range(20, 300, 23)]:
        path.write_bytes(whole[:size])
        caplog.clear()
        try:
            points = read_cloud(path).points
        except ValueError as error:
            assert name in str(error)
            continue
        # Plain text has no count, so it cannot tell a cut between two lines. LAZ ends in an index that is not needed.
        intact = np.allclose(points, cloud(UTM).points[: len(points)], rtol=0, atol=1e-6)
        assert name in caplog.text or intact and (len(points) == 300 or name == "a.xyz")


@pytest.mark.parametrize("name", FORMS)
def test_unwritten_bytes_are_refused_or_noted_and_other_damage_never_crashes(tmp_path, name, caplog):
    path, random = saved(tmp_path / name, cloud(UTM)), np.random.default_rng(0)
    whole = path.read_bytes()
    path.write_bytes(whole[:-1000] + bytes(1000))
    try:
        read_cloud(path)
        assert name in caplog.text
    except ValueError as error:
        assert name in str(error)
    for reach in [300] * 40 + [len(whole)] * 10:
        spoiled = np.frombuffer(whole, np.uint8).copy()
        spoiled[random.integers(reach)] = random.integers(256)
        path.write_bytes(spoiled.tobytes())
        try:
            assert np.isfinite(read_cloud(path).points).all()
        except ValueError as error:
            assert name in str(error)


def test_a_las_header_that_counts_billions_of_records_is_refused_unread(tmp_path):
    whole = saved(tmp_path / "a.las", cloud()).read_bytes()
    (tmp_path / "a.las").write_bytes(whole[:103] + b"\xff" + whole[104:])
    with pytest.raises(ValueError, match="a.las is damaged"):
        read_cloud(tmp_path / "a.las")


def test_a_stray_zero_is_left_out_of_a_georeferenced_cloud_and_kept_in_a_model(tmp_path, caplog):
    for shift, count in ((0, 301), (UTM, 300)):
        np.save(tmp_path / "a.npy", np.vstack([cloud(shift).points, np.zeros(3)]))
        assert len(read_cloud(tmp_path / "a.npy").points) == count
    assert caplog.text.count("1 points at 0") == 1


@pytest.mark.parametrize("top", [1, 255])
def test_an_array_of_six_columns_has_colours_unless_they_are_normals(tmp_path, top):
    np.save(tmp_path / "a.npy", np.hstack([cloud().points, cloud().colors / 255 * top]).astype(np.float32))
    np.testing.assert_array_equal(read_cloud(tmp_path / "a.npy").colors, cloud().colors)
    np.save(tmp_path / "a.npy", np.hstack([cloud().points, cloud().colors / 128 - 1]))
    assert read_cloud(tmp_path / "a.npy").colors is None


@pytest.mark.parametrize(
    ("system", "metres"),
    [
        ('PROJCS["UTM 32N",GEOGCS["WGS 84",UNIT["degree",0.0174]],UNIT["metre",1]]', True),
        ('PROJCS["Oregon",GEOGCS["NAD83",UNIT["degree",0.0174]],UNIT["US survey foot",0.3048006]]', False),
        ('GEOGCS["WGS 84",UNIT["degree",0.0174]]', False),
    ],
)
def test_las_in_degrees_or_feet_is_refused(tmp_path, system, metres):
    data = laspy.LasData(laspy.LasHeader(point_format=6, version="1.4"))
    data.vlrs.append(WktCoordinateSystemVlr(system))
    data.x, data.y, data.z = cloud().points.T
    data.write(tmp_path / "a.laz")
    if metres:
        np.testing.assert_allclose(read_cloud(tmp_path / "a.laz").points, cloud().points, atol=0.005)
    else:
        with pytest.raises(ValueError, match="degrees or feet"):
            read_cloud(tmp_path / "a.laz")
