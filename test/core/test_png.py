"""Our PNG files, as libpng and Pillow read them."""

import io

import cv2
import numpy as np
import pytest
from builds import every_build  # noqa: F401
from PIL import Image

from wam_ros.core.png import decode_png, encode_png

RNG = np.random.default_rng(0)
NOISE = RNG.integers(0, 2**16, (61, 83))
# Steps whose counts are Fibonacci's numbers, for which Huffman's longest code has over 15 bits.
RARE = RNG.permutation(np.arange(1, 25).repeat(np.rint(1.618 ** np.arange(24)).astype(int)))
IMAGES = {
    "one pixel": NOISE[:1, :1],
    "one column": NOISE[:, :1],
    "noise": NOISE,
    "blank": np.zeros((40, 300)),
    "enlarged": NOISE.repeat(3, 0).repeat(2, 1),
    "runs of every length": NOISE.ravel()[:300].repeat(np.arange(300))[None],
    "rare steps": np.cumsum(RARE)[None] % 2**16,
}


@pytest.mark.parametrize("rows_repeat", [False, True])
@pytest.mark.parametrize("name", IMAGES)
def test_other_libraries_read_the_same_pixels(name, rows_repeat):
    pixels = np.ascontiguousarray(IMAGES[name], np.uint16)
    data = encode_png(pixels, rows_repeat=rows_repeat)
    np.testing.assert_array_equal(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED), pixels)
    np.testing.assert_array_equal(Image.open(io.BytesIO(data)), pixels)


def test_opencvs_file_is_read_and_a_damaged_one_is_not():
    data = cv2.imencode(".png", NOISE.astype(np.uint16))[1].tobytes()
    np.testing.assert_array_equal(decode_png(data), NOISE)
    assert decode_png(data[:-500]) is None and decode_png(data[:100] + bytes(9) + data[109:]) is None


def test_repeated_rows_take_next_to_no_room():
    once, thrice = (NOISE.astype(np.uint16).repeat(times, 0) for times in (1, 3))
    assert len(encode_png(thrice, rows_repeat=True)) < 1.2 * len(encode_png(once, rows_repeat=True))
