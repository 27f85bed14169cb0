"""The engine that needs no torch, against torch's own operators."""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from room_views import room_pair, share_found_again

from wam_ros import Matcher


@pytest.mark.parametrize("polish", [False, True])
def test_it_gives_the_matches_of_plain_torch(polish):
    """Without polish every pair takes the fine stage; with it, an easy pair is sketched."""
    image0, image1 = room_pair()[:2]
    images = image0, cv2.resize(image1, None, fx=0.9, fy=0.8)
    own, plain = (Matcher(device="cpu", polish=polish, runtime=name) for name in ("auto", "eager"))
    true, found = plain(*images), own(*images)
    assert len(true) > 200 and len(found) < 1.02 * len(true) and share_found_again(true, found, 0.1) > 0.98
    np.testing.assert_allclose(own.encode(image0).descriptors, plain.encode(image0).descriptors, atol=1e-3)
    assert own.encode(image0).place @ plain.encode(image0).place > 0.999


@pytest.mark.parametrize("pads", [(448, 448), (448, None), (None, 456)])
def test_the_default_matcher_pads_as_plain_torch_does(pads):
    def matches(matcher, pads):
        return matcher.match(
            *(matcher.encode(image, pad_to=pad) for image, pad in zip(images, pads, strict=True))
        )

    images = room_pair()[:2]
    own, plain = Matcher(device="cpu", polish=False), Matcher(device="cpu", polish=False, runtime="eager")
    true = matches(plain, pads)
    assert len(true) > 200 and share_found_again(true, matches(own, pads), 0.01) > 0.98
    assert share_found_again(true, matches(own, (None, None)), 0.01) < 0.9


@pytest.mark.parametrize(
    ("variable", "threads"), [("3", 3), ("64", 4), (None, min(4, len(os.sched_getaffinity(0))))]
)
def test_the_default_matcher_needs_no_torch_and_takes_up_to_four_cores_without_spinning(variable, threads):
    script = """
import sys; sys.modules["torch"] = None
from wam_ros import Matcher
print(Matcher(device="cpu")._engine.threads)
"""
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment |= {"OMP_NUM_THREADS": variable} if variable else {}
    environment["OMP_DISPLAY_ENV"] = "verbose"
    ended = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True)
    assert int(ended.stdout) == threads and b"GOMP_SPINCOUNT = '0'" in ended.stderr


def test_the_front_end_matches_on_a_cpu_without_torch():
    script = """
import sys; sys.modules["torch"] = None
import cv2, numpy as np
from wam_ros import Slam
image = cv2.resize(np.random.default_rng(0).integers(0, 255, (30, 40), np.uint8), (320, 240))
with Slam("mono", {"matcher.device": "cpu"}, backend=False) as slam:
    matches = slam.frontend.match_images(image[:, 8:], image[:, :-8]).result()[0]
print(len(matches.confidence), np.median(matches.points1 - matches.points0, axis=0)[0])
"""
    count, shift = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert int(count) > 100 and float(shift) == pytest.approx(8, abs=0.05)
