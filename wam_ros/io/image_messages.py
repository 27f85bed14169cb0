"""Pixels from sensor_msgs Image and CompressedImage, as rclpy or rosbags gives them."""

import re
import struct
from typing import Any

import cv2
import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.io.images import check_size, decode_pixels

# OpenCV names a Bayer pattern by its second row, ROS by its first.
_BAYER = {
    "rggb": cv2.COLOR_BayerBG2RGB,
    "bggr": cv2.COLOR_BayerRG2RGB,
    "gbrg": cv2.COLOR_BayerGR2RGB,
    "grbg": cv2.COLOR_BayerGB2RGB,
}
# By encoding: the type of a channel, their number, and the conversion to RGB.
_LAYOUTS: dict[str, tuple[str, int, int | None]] = {
    **dict.fromkeys(["mono8", "8uc1"], ("u1", 1, None)),
    **dict.fromkeys(["mono16", "16uc1"], ("u2", 1, None)),
    "32fc1": ("f4", 1, None),
    "64fc1": ("f8", 1, None),
    "8uc3": ("u1", 3, cv2.COLOR_BGR2RGB),
    "8uc4": ("u1", 4, cv2.COLOR_BGRA2RGB),
    **dict.fromkeys(["yuv422", "uyvy"], ("u1", 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(["yuv422_yuy2", "yuyv"], ("u1", 2, cv2.COLOR_YUV2RGB_YUY2)),
    **{
        f"{name}{bits}": (f"u{bits // 8}", channels, conversion)
        for bits in (8, 16)
        for name, channels, conversion in [
            ("rgb", 3, None),
            ("bgr", 3, cv2.COLOR_BGR2RGB),
            ("rgba", 4, cv2.COLOR_RGBA2RGB),
            ("bgra", 4, cv2.COLOR_BGRA2RGB),
            *((f"bayer_{pattern}", 1, conversion) for pattern, conversion in _BAYER.items()),
        ]
    },
}
_DEPTH_HEADER = struct.Struct("<iff")  # a format number, then the two constants of inverse depth


def stamp_ns(message: Any) -> int:
    return message.header.stamp.sec * 1_000_000_000 + message.header.stamp.nanosec


def frame_name(message: Any) -> str:
    """ROS 1 allowed a leading slash, which tf2 does not."""
    return message.header.frame_id.lstrip("/")


def encoding_of(message: Any) -> str:
    """In lower case; for a compressed image, what it was before compression."""
    return (
        (message.encoding if hasattr(message, "encoding") else message.format.split(";")[0]).strip().lower()
    )


def message_pixels(message: Any) -> np.ndarray:
    """A new H×W or H×W×3 RGB array, at the message's own bit depth."""
    if hasattr(message, "encoding"):
        return _raw_pixels(message)
    if "compresseddepth" in message.format.lower():
        return _compressed_depth(message)
    pixels = decode_pixels(bytes(message.data))
    if pixels.ndim == 2 and (bayer := re.match(r"bayer_(rggb|bggr|gbrg|grbg)", message.format)):
        return cv2.cvtColor(pixels, _BAYER[bayer[1]])
    if pixels.ndim == 3 and re.search(r"compressed rgb", message.format):
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)  # the publisher gave OpenCV's encoder RGB for BGR
    return pixels


def _raw_pixels(message: Any) -> np.ndarray:
    width, height = message.width, message.height
    check_size(width, height)
    if encoding_of(message) not in _LAYOUTS:
        raise WamError(f"unknown encoding {message.encoding!r}: publish mono, rgb, bgr, Bayer or YUV 4:2:2")
    kind, channels, conversion = _LAYOUTS[encoding_of(message)]
    stored = np.dtype((">" if message.is_bigendian else "<") + kind)
    row_bytes = width * channels * stored.itemsize
    step, data = message.step or row_bytes, np.frombuffer(message.data, np.uint8)
    if step < row_bytes or len(data) < step * (height - 1) + row_bytes:
        raise WamError(
            f"the buffer is too short: {len(data)} bytes with step {message.step}, where {width}x{height} "
            f"{message.encoding} needs {max(step, row_bytes) * height}; check the camera driver"
        )
    if channels == 2 and width % 2:
        raise WamError(f"{message.encoding} needs an even width, not {width}; check the camera driver")
    strides = (step, channels * stored.itemsize, stored.itemsize)
    pixels = np.ndarray((height, width, channels), stored, data, strides=strides).astype(kind, order="C")
    if conversion is not None:
        return cv2.cvtColor(pixels, conversion)
    return pixels[..., 0] if channels == 1 else pixels


def _compressed_depth(message: Any) -> np.ndarray:
    data = bytes(message.data)
    if "rvl" in message.format.lower():
        raise WamError("compressedDepth in RVL is not supported: set the publisher's format to png")
    pixels = decode_pixels(data[_DEPTH_HEADER.size :])
    if encoding_of(message) != "32fc1":
        return pixels
    _, gain, offset = _DEPTH_HEADER.unpack_from(data)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(pixels > 0, gain / (pixels.astype(np.float32) - offset), np.nan).astype(np.float32)
