"""16-bit grey PNG files, in a fraction of OpenCV's time. Every keyframe with depth carries one."""

import struct
import zlib

import kornia_rs
import numpy as np

from wam_ros.core.native import call

_SIGNATURE, _ZLIB_HEADER = b"\x89PNG\r\n\x1a\n", b"\x78\x01"
_GREY_16 = bytes([16, 0])  # the header's bit depth and colour type


def encode_png(pixels: np.ndarray, *, rows_repeat: bool) -> bytes:
    """Of a contiguous (H, W) uint16 image."""
    (height, width), written = pixels.shape, np.empty(1, np.int64)
    rows = np.empty(height * (2 * width + 1), np.uint8)
    call("png_rows", pixels, rows, height, width, rows_repeat)
    deflated = np.empty(2 * len(rows) + 200, np.uint8)
    call("deflate", rows, deflated, written, len(rows))
    data = _ZLIB_HEADER + deflated[: written[0]].tobytes() + struct.pack(">I", zlib.adler32(rows.data))
    header = struct.pack(">II2s3x", width, height, _GREY_16)
    return b"".join([_SIGNATURE, _chunk(b"IHDR" + header), _chunk(b"IDAT" + data), _chunk(b"IEND")])


def is_grey_16(data: bytes) -> bool:
    return data.startswith(_SIGNATURE) and data[24:26] == _GREY_16


def decode_png(data: bytes) -> np.ndarray | None:
    """Of a file that `is_grey_16`; None if it is damaged."""
    width, height = struct.unpack_from(">II", data, 16)
    try:
        return kornia_rs.io.decode_image_png_u16(data, (height, width), "mono").reshape(height, width)
    except Exception:  # it raises no narrower type
        return None


def _chunk(body: bytes) -> bytes:
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
