"""Image files and compressed image bytes."""

import io
import struct
import warnings
from pathlib import Path

import cv2
import kornia_rs
import numpy as np
from PIL import Image, UnidentifiedImageError

from wam_ros.core.errors import WamError
from wam_ros.core.frame import DeferredImage
from wam_ros.io.faults import naming
from wam_ros.io.images.bit_depth import BitDepth

MAX_PIXELS = 64_000_000
IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_DAMAGED = "the image data is damaged or cut short"
_PNG = b"\x89PNG"
# By the header's bit depth and colour type. Decoding is most of the time that a data set takes, and these
# need under half of OpenCV's.
_PLAIN_PNGS = {
    bytes([8, 0]): (kornia_rs.io.decode_image_png_u8, "mono", ()),
    bytes([8, 2]): (kornia_rs.io.decode_image_png_u8, "rgb", (3,)),
    bytes([16, 0]): (kornia_rs.io.decode_image_png_u16, "mono", ()),
}


def read_image(path: str | Path) -> np.ndarray:
    """uint8, H×W or H×W×3 RGB. The pixels are as stored: a calibration knows nothing of EXIF turns."""
    pixels = read_pixels(path)
    with naming(path):
        return BitDepth().to_uint8(pixels)


def read_pixels(path: str | Path) -> np.ndarray:
    """An image file at its own bit depth, H×W or H×W×3 RGB."""
    with naming(path):
        return _decode_file(Path(path).read_bytes())


def deferred_image(path: Path) -> DeferredImage:
    """Reads the file now, and refuses one that is cut short or too large."""

    def decode() -> np.ndarray:
        with naming(path):
            return BitDepth().to_uint8(_decode_file(data))

    with naming(path):
        return DeferredImage(checked_shape(data := path.read_bytes()), decode, data)


def check_image_name(path: str | Path) -> None:
    if Path(path).suffix.lower() not in IMAGE_SUFFIXES:
        raise WamError(f"{path}: not an image file name; end it in .png or .jpg")


def write_image(path: str | Path, image: np.ndarray) -> None:
    """Writes grey or RGB pixels in the format that the suffix names."""
    check_image_name(path)
    Path(path).write_bytes(encode_pixels(image, Path(path).suffix.lower()))


def encode_pixels(image: np.ndarray, suffix: str) -> bytes:
    """The bytes of a ".png" or ".jpg" file of grey or RGB pixels."""
    stored = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    return cv2.imencode(suffix, stored)[1].tobytes()


def decode_pixels(data: bytes) -> np.ndarray:
    """The bytes of an image file at their own bit depth, H×W or H×W×3 RGB."""
    checked_shape(data)
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise WamError(_DAMAGED)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if pixels.ndim == 3 else pixels


def _decode_file(data: bytes) -> np.ndarray:
    """As `decode_pixels`. It is not for topics, since a node's other threads would wait for the GIL."""
    if not (data.startswith(_PNG) and data[24:26] in _PLAIN_PNGS):
        return decode_pixels(data)
    (decode, mode, channels), shape = _PLAIN_PNGS[data[24:26]], struct.unpack(">II", data[16:24])[::-1]
    check_size(*shape[::-1])
    if _is_cut(data, 0):
        raise WamError(_DAMAGED)
    try:
        return decode(data, shape, mode).reshape(*shape, *channels)
    except Exception as error:  # it raises no narrower type
        raise WamError(_DAMAGED) from error


def checked_shape(data: bytes) -> tuple[int, int]:
    """The height and the width, after the checks that need no decoding."""
    (width, height), body = _header(data)
    check_size(width, height)
    if _is_cut(data, body):
        raise WamError(_DAMAGED)
    return height, width


def as_mask(pixels: np.ndarray, inverted: bool) -> np.ndarray:
    """uint8, 0 where pixels are to be ignored, from an image of any depth. Any value but zero counts."""
    marked = pixels.any(axis=2) if pixels.ndim == 3 else pixels != 0
    return (marked != inverted).astype(np.uint8) * np.uint8(255)


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise WamError(f"a {width}x{height} image is above the limit of 64 megapixels; reduce its resolution")
    if width * height == 0:
        raise WamError(f"the image is empty ({width}x{height}); check the camera driver")


def _is_cut(data: bytes, body: int) -> bool:
    """libpng would print a line of its own, and OpenCV 4.5 would fill the rest of a JPEG with grey."""
    if data.startswith(b"\xff\xd8") and not data.endswith(bytes(8)):  # a webcam may pad instead of ending
        return data.rfind(b"\xff\xd9", body) < 0
    return data.startswith(_PNG) and data.rfind(b"IEND") < 0


def _header(data: bytes) -> tuple[tuple[int, int], int]:
    """The size, which OpenCV would allocate the whole image to tell, and where the header ends.

    Pillow stops at a JPEG's first scan, past any thumbnail with an end marker of its own.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            return Image.open(file := io.BytesIO(data)).size, file.tell()
    except Image.DecompressionBombError as error:
        raise WamError("the image is above the limit of 64 megapixels; reduce its resolution") from error
    except UnidentifiedImageError as error:
        raise WamError("not an image in a known format (PNG, JPEG, TIFF, BMP, PPM or WebP)") from error
    except (OSError, ValueError) as error:
        raise WamError(_DAMAGED) from error
