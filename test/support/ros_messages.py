"""Messages as drivers send them."""

import array

import numpy as np
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2, PointField
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from v3reg_ros.geometry.se3 import invert
from v3reg_ros.mapping.motion import T_BODY_OPTICAL
from v3reg_ros.ros.messages.conversions import stamp_of, transform_of

CAMERA, LIDAR = "camera_optical_frame", "lidar"
_DATATYPES = {"u1": 2, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}


def header(seconds=100.0, frame=CAMERA):
    return Header(stamp=stamp_of(round(seconds * 1e9)), frame_id=frame)


def image(pixels, encoding, seconds=100.0, frame=CAMERA, padding=0, big_endian=False):
    height, width = pixels.shape[:2]
    ordered = np.ascontiguousarray(pixels.astype(pixels.dtype.newbyteorder(">" if big_endian else "<")))
    rows = np.pad(ordered.reshape(height, -1).view(np.uint8), ((0, 0), (0, padding)), constant_values=171)
    message = Image(header=header(seconds, frame), height=height, width=width, encoding=encoding, step=rows.shape[1])
    message.is_bigendian, message.data = int(big_endian), array.array("B", rows.tobytes())
    return message


def compressed(data, form, seconds=100.0):
    return CompressedImage(header=header(seconds), format=form, data=array.array("B", bytes(data)))


def info(K, shape=(240, 320), frame=CAMERA, **fields):
    K = np.asarray(K, dtype=float)
    fields = {"k": K.ravel(), "p": np.hstack([K, np.zeros((3, 1))]).ravel(), "distortion_model": "plumb_bob"} | fields
    return CameraInfo(header=header(frame=frame), height=shape[0], width=shape[1], **fields)


def records(points, dtype=(("x", "f4"), ("y", "f4"), ("z", "f4")), **others):
    table = np.zeros(points.shape[:-1], dtype if isinstance(dtype, dict) else list(dtype))
    for name, values in (dict(zip("xyz", np.moveaxis(points, -1, 0), strict=True)) | others).items():
        table[name] = values
    return table


def cloud(table, seconds=100.0, row_padding=0, frame=LIDAR):
    table = np.atleast_2d(table)
    fields = [
        PointField(name=name, offset=offset, datatype=_DATATYPES[kind.str[1:]], count=1)
        for name, (kind, offset) in table.dtype.fields.items()
    ]
    rows = np.pad(table.view(np.uint8).reshape(len(table), -1), ((0, 0), (0, row_padding)))
    return PointCloud2(
        header=header(seconds, frame),
        height=table.shape[0],
        width=table.shape[1],
        fields=fields,
        is_bigendian=table.dtype["x"].str[0] == ">",
        point_step=table.itemsize,
        row_step=rows.shape[1],
        data=array.array("B", rows.tobytes()),
    )


def tf(*links, seconds=100.0):
    """Each link is a parent, a child and T_parent_child."""
    return TFMessage(transforms=[transform_of(T, parent, child, round(seconds * 1e9)) for parent, child, T in links])


def rgbd(sample, seconds=100.0, base="base_link", frame=CAMERA):
    """All that the node needs for a depth camera's sample, by role."""
    return {
        "tf_static": tf((base, frame, T_BODY_OPTICAL)),
        "color_info": info(sample.intrinsics, frame=frame),
        "color": image(sample.color, "rgb8", seconds, frame),
        "depth": image(sample.depth, "16UC1" if sample.depth.dtype == np.uint16 else "32FC1", seconds, frame),
    }


def lidar(sample, seconds=100.0):
    return {
        "tf_static": tf(("base_link", LIDAR, np.eye(4)), (LIDAR, CAMERA, invert(sample.T_camera_sensor))),
        "color_info": info(sample.intrinsics, sample.color.shape),
        "color": image(sample.color, "rgb8", seconds),
        "points": cloud(records(sample.points), seconds),
    }
