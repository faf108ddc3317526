"""Image messages as arrays, without copying where the encoding allows."""

import array
import struct

import cv2
import numpy as np
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

# Each encoding's sample type, its channels, and OpenCV's conversion to RGB. None is RGB or grey already.
_COLOR: dict[str, tuple[str, int, int | None]] = {
    "8UC1": ("u1", 1, None),
    "8UC3": ("u1", 3, cv2.COLOR_BGR2RGB),
    "8UC4": ("u1", 4, cv2.COLOR_BGRA2RGB),
    "yuv422": ("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": ("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": ("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": ("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
} | {
    f"{name}{bits}": (f"u{bits // 8}", channels, conversion)
    for bits in (8, 16)
    for name, channels, conversion in (
        ("mono", 1, None),
        ("rgb", 3, None),
        ("bgr", 3, cv2.COLOR_BGR2RGB),
        ("rgba", 4, cv2.COLOR_RGBA2RGB),
        ("bgra", 4, cv2.COLOR_BGRA2RGB),
        # OpenCV names a pattern by its second row's second and third pixels.
        ("bayer_rggb", 1, cv2.COLOR_BayerBG2RGB),
        ("bayer_bggr", 1, cv2.COLOR_BayerRG2RGB),
        ("bayer_gbrg", 1, cv2.COLOR_BayerGR2RGB),
        ("bayer_grbg", 1, cv2.COLOR_BayerGB2RGB),
    )
}
DEPTH_ENCODINGS = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4", "64FC1": "f8"}
# compressedDepth starts with its format and the two numbers that quantised the inverse depth.
_DEPTH_HEADER = struct.Struct("<iff")


def encoding_of(message: Image | CompressedImage) -> str:
    """The encoding that the camera gave, also for an image that was compressed afterwards."""
    return message.encoding if isinstance(message, Image) else message.format.partition(";")[0].strip()


def decode_color(message: Image | CompressedImage) -> np.ndarray:
    """(H, W, 3) RGB or (H, W) grey, uint8."""
    encoding = encoding_of(message)
    if isinstance(message, CompressedImage):
        pixels = _decompress(message.data, message.format)
        if pixels.ndim == 2:
            # image_transport makes a mosaic grey before it becomes a JPEG, and says so.
            is_mosaic = encoding.startswith("bayer") and "compressed mono" not in message.format
            conversion = _COLOR[encoding][2] if is_mosaic and encoding in _COLOR else None
        else:
            conversion = None if "compressed rgb" in message.format else cv2.COLOR_BGR2RGB
    elif encoding in _COLOR:
        sample, channels, conversion = _COLOR[encoding]
        pixels = _view(message, sample, channels)
    else:
        raise ValueError(f"'{encoding}' is not a colour encoding: publish rgb8, bgr8, mono8, Bayer or YUV 4:2:2")
    if pixels.dtype == np.uint16:
        # Many cameras fill only the low 10, 12 or 14 bits.
        unused = max(int(pixels.max()).bit_length() - 7, 0) // 2 * 2
        pixels = (pixels >> unused).astype(np.uint8)
    try:
        return pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    except cv2.error as error:
        raise ValueError(f"an image of shape {pixels.shape} cannot be '{encoding}': check the driver") from error


def decode_depth(message: Image | CompressedImage, scale: float = 0.001) -> np.ndarray:
    """(H, W) uint16 millimetres or float metres. `scale` is the metres in one unit of a 16-bit image."""
    if isinstance(message, CompressedImage):
        depth = _decompress_depth(message)
    elif message.encoding in DEPTH_ENCODINGS:
        depth = _view(message, DEPTH_ENCODINGS[message.encoding], 1)
    else:
        raise ValueError(f"'{message.encoding}' is a picture, not depth: subscribe to the 16UC1 or 32FC1 image")
    if depth.dtype == np.uint16 and scale != 0.001:
        return np.where(depth < 65535, depth * np.float32(scale), np.float32(0))
    return depth


def image_message(header: Header, rgb: np.ndarray) -> Image:
    height, width = rgb.shape[:2]
    data = array.array("B", rgb.tobytes())
    return Image(header=header, height=height, width=width, encoding="rgb8", step=3 * width, data=data)


def _view(message: Image, sample: str, channels: int) -> np.ndarray:
    dtype = np.dtype(sample).newbyteorder(">" if message.is_bigendian else "<")
    height, width, row = message.height, message.width, message.width * channels * dtype.itemsize
    step = message.step or row
    if not height or not width or step < row or len(message.data) < step * (height - 1) + row:
        raise ValueError(
            f"a {width}x{height} {message.encoding} image with step {message.step} cannot be "
            f"{len(message.data)} bytes: check the driver"
        )
    strides = (step, channels * dtype.itemsize, dtype.itemsize)
    pixels = np.ndarray((height, width, channels), dtype, message.data, strides=strides).astype(sample, copy=False)
    return pixels[..., 0] if channels == 1 else pixels


def _decompress(data: array.array | memoryview, form: str) -> np.ndarray:
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise ValueError(f"the '{form}' image cannot be decoded: publish it raw, or as a whole JPEG or PNG")
    return pixels


def _decompress_depth(message: CompressedImage) -> np.ndarray:
    if "rvl" in message.format:
        raise ValueError("depth is compressed as RVL: set the publisher's compressedDepth format to png")
    has_header = "compressedDepth" in message.format
    depth = _decompress(memoryview(message.data)[_DEPTH_HEADER.size * has_header :], message.format)
    if depth.ndim != 2 or depth.dtype == np.uint8:
        raise ValueError(f"'{message.format}' squeezed depth to 8 bits: subscribe to the raw or compressedDepth topic")
    if has_header and encoding_of(message) == "32FC1":
        _, a, b = _DEPTH_HEADER.unpack_from(message.data)
        with np.errstate(all="ignore"):
            return np.where(depth > 0, a / (depth.astype(np.float32) - b), np.float32(0))
    return depth
