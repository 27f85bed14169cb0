import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image
from room_recordings import view

from wam_ros.core.errors import WamError
from wam_ros.io.images.files import read_image, read_pixels, write_image


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("RGB", ".png"),
        ("RGBA", ".png"),
        ("P", ".png"),
        ("LA", ".png"),
        ("1", ".png"),
        ("RGB", ".PPM"),
        ("RGB", ".tif"),
        ("RGB", ".bmp"),
        ("CMYK", ".jpg"),
    ],
)
def test_files_read_as_pillow_reads_them(tmp_path, mode, suffix):
    path = tmp_path / f"größe 1{suffix}"
    Image.fromarray(view(0).image).convert(mode).save(path)
    with Image.open(path) as reference:
        assert np.abs(np.atleast_3d(read_image(path)).astype(int) - reference.convert("RGB")).mean() < 1.5


def test_writing_keeps_the_colours(tmp_path):
    write_image(tmp_path / "a.png", view(0).image)
    with Image.open(tmp_path / "a.png") as written:
        assert np.array_equal(written, view(0).image)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_a_file_that_is_cut_short_is_refused_without_noise(tmp_path, capfd, suffix):
    content = cv2.imencode(suffix, view(0).image)[1].tobytes()
    (tmp_path / f"cut{suffix}").write_bytes(content[: len(content) // 2])
    with pytest.raises(WamError, match=f"cut{suffix}: .*cut short"):
        read_image(tmp_path / f"cut{suffix}")
    assert not capfd.readouterr().err


@pytest.mark.parametrize("side", [8001, 100_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(WamError, match="64 megapixels"):
        read_image(tmp_path / "huge.png")


@pytest.mark.parametrize(
    ("channels", "kind"), [((), np.uint8), ((3,), np.uint8), ((), np.uint16), ((3,), np.uint16)]
)
def test_a_png_keeps_every_bit_and_a_damaged_one_is_refused(tmp_path, channels, kind):
    rng, path = np.random.default_rng(0), tmp_path / "noise.png"
    for size in (1, 1), (1, 5), (37, 53):
        pixels = rng.integers(0, np.iinfo(kind).max, (*size, *channels), kind)
        write_image(path, pixels)
        assert (found := read_pixels(path)).dtype == kind and np.array_equal(found, pixels)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 255
    path.write_bytes(data)
    with pytest.raises(WamError, match="damaged"):
        read_pixels(path)
