"""Gives a recording without a calibration one, from a first pass over its frames."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import yaml

from wam_ros.core.calibration import Calibration
from wam_ros.core.events import Notice
from wam_ros.core.frame import Frame
from wam_ros.geometry.self_calibration import LensEstimate, Pair, estimate_lens
from wam_ros.io.source import Item, Source
from wam_ros.matching.interface import Encoding, PairMatcher

LENS_FILE = "estimated_calibration.yaml"
_VIEWS, _PARTNERS = 60, 2  # each view is matched with this many before it
_MOST_FRAMES = 3600  # two minutes of video
_VIEW_STEP = 0.12  # how far the picture moves between views, in widths
_THUMBNAIL_PX = 160


def find_lens(frames: Iterable[Frame], matcher: PairMatcher) -> LensEstimate | None:
    """None where there is no frame."""
    pairs: list[Pair] = []
    recent: deque[Encoding] = deque(maxlen=_PARTNERS)
    size = None
    for image in itertools.islice(_views(itertools.islice(frames, _MOST_FRAMES)), _VIEWS):
        size, encoding = (image.shape[1], image.shape[0]), matcher.encode(image)
        for matches in (matcher.match(earlier, encoding) for earlier in recent):
            exact = slice(None) if matches.sharp is None else matches.sharp
            pairs.append((matches.points0[exact], matches.points1[exact]))
        recent.append(encoding)
    return size and estimate_lens(pairs, size)


def describe_lens(lens: LensEstimate) -> str:
    focal = f"a focal length of {lens.calibration.fx:.0f} px"
    if lens.focal_sigma is None:
        return (
            f"no calibration, and the camera turns too little to show its lens: {focal} is only a guess, "
            "so the path may be badly bent; pass --calibration FILE"
        )
    return (
        f"no calibration, so the lens was estimated from {lens.pairs} pairs of frames: {focal} "
        f"± {lens.focal_sigma:.1%} and k1 {lens.calibration.distortion[0]:.3f}, written to {LENS_FILE}"
    )


def with_lens(source: Source, lens: Calibration) -> Source:
    def read() -> Iterator[Item]:
        for item in source.read():
            if isinstance(item, Frame):
                yield replace(item, calibration=lens)
            elif not (isinstance(item, Notice) and item.key == "silent:camera_info"):
                yield item

    return replace(source, read=read, calibrated=True)


def write_calibration(path: Path, lens: Calibration) -> None:
    """As ROS's camera_calibration does, so that drivers take it too."""

    def matrix(values: np.ndarray) -> dict[str, object]:
        return {"rows": len(values), "cols": values.shape[1], "data": values.round(6).ravel().tolist()}

    content = {
        "image_width": lens.width,
        "image_height": lens.height,
        "camera_name": "estimated",
        "camera_matrix": matrix(lens.matrix),
        "distortion_model": lens.model,
        "distortion_coefficients": matrix(np.array([lens.distortion])),
        "rectification_matrix": matrix(np.eye(3)),
        "projection_matrix": matrix(lens.matrix @ np.eye(3, 4)),
    }
    path.write_text(yaml.safe_dump(content, sort_keys=False, default_flow_style=None))


def _views(frames: Iterable[Frame]) -> Iterator[np.ndarray]:
    """The first image, and then one whenever optical flow has carried the picture far enough."""
    previous, shape, moved = None, None, np.zeros(2)
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    for frame in frames:
        if frame.image.shape[:2] != (shape := shape or frame.image.shape[:2]):
            continue
        grey = cv2.cvtColor(frame.image, cv2.COLOR_RGB2GRAY) if frame.image.ndim == 3 else frame.image
        small = cv2.resize(grey, (_THUMBNAIL_PX, _THUMBNAIL_PX), interpolation=cv2.INTER_AREA)
        if previous is not None:
            moved = moved + flow.calc(previous, small, None)  # type: ignore[call-overload]
        if previous is None or np.median(np.linalg.norm(moved, axis=-1)) > _VIEW_STEP * _THUMBNAIL_PX:
            moved = np.zeros(2)
            yield frame.image
        previous = small
