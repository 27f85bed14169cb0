"""Keeps what moves out of a keyframe, by geometry alone.

A grid of points is followed back to an earlier frame. Where most go otherwise than the camera's motion and
their depth allow, the keyframe is masked, so it gets no matches, landmarks or depth there.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from wam_ros.core.table import count
from wam_ros.geometry.assumptions import FEW_LANDMARKS
from wam_ros.geometry.camera import focal_px, unproject
from wam_ros.geometry.minimal import transfer_error
from wam_ros.geometry.statistics import OUTLYING
from wam_ros.matching.interface import Matches
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.flow import follow
from wam_ros.sensors.visibility import Projected

_CELLS = 500
_ROUND_TRIP_PX = 0.5  # in the small image: a point that does not come back this near was not followed
_NEAREST = 8.0  # times the typical inverse depth: how near a point without a depth may be
_TOLERANCES, _SHARE_OF_FLOW = 2.0, 0.2  # what blur, a rolling shutter and a depth's error explain
# By whether there is depth. Fewer movers are as often errors of the flow or the pose, and too few to drag it.
_LEAST_SHARE = {True: 0.1, False: 0.2}
_LEAST_MATCHES = 0.15  # the same for a keyframe's matches
_STILL_MATCH = 4  # votes. A mover hides the scene, where repeated texture leaves some right matches.
LEAST_VOTES = 3  # among a cell and its eight neighbours


@dataclass(frozen=True, eq=False)
class Earlier:
    frame: CheckedFrame
    earlier_from_camera: np.ndarray
    typical_inverse_depth: float
    travel_sigma: float  # of the way between the two


def without_movers(frame: CheckedFrame, earlier: Earlier) -> tuple[CheckedFrame, float]:
    """Also gives the share of the image that they hide."""
    pixels = cell_centres(frame).reshape(-1, 2)
    followed, moving = _votes(frame, earlier, pixels)
    if moving.sum() < _LEAST_SHARE[frame.metric] * followed.sum():
        return frame, 0.0
    return _without_voted(frame, pixels[moving], pixels[followed & ~moving])


def without_dissenters(
    frame: CheckedFrame, matches: Matches, suspect: np.ndarray, still: np.ndarray
) -> tuple[CheckedFrame, float]:
    """As `without_movers`, by a keyframe's matches. Wrong ones scatter, and a passer-by's move as one.

    All that move as those do are a part of it, even where they lie on their epipolar lines.
    """
    moving, least = suspect & ~still & frame.sees(matches.points1), _LEAST_MATCHES * len(matches)
    if count(moving) <= max(least, FEW_LANDMARKS):
        return frame, 0.0
    ends = matches.points0[moving], matches.points1[moving]
    warp, together = cv2.findHomography(
        *ends, cv2.USAC_FAST, tolerance_px := _TOLERANCES * frame.max_error_px
    )
    if together is None or count(together) <= least:
        return frame, 0.0
    alike = transfer_error(warp, matches.points0, matches.points1) < tolerance_px
    others = matches.points1[still & ~alike].repeat(_STILL_MATCH, axis=0)
    return _without_voted(frame, matches.points1[alike], others)


def _without_voted(frame: CheckedFrame, moving: np.ndarray, still: np.ndarray) -> tuple[CheckedFrame, float]:
    """By (N, 2) pixels of each kind. Also gives the share of the image that is masked."""
    shape, bounds = cell_centres(frame).shape[1::-1], [(0, own) for own in frame.calibration.size]
    counts = (np.histogram2d(own[:, 0], own[:, 1], shape, bounds)[0].T for own in (moving, still))
    movers, others = (cv2.boxFilter(own, -1, (3, 3), normalize=False, borderType=0) for own in counts)
    hidden = (movers >= LEAST_VOTES) & (movers > others)
    return without_cells(frame, hidden) if hidden.any() else (frame, 0.0)


def cell_centres(frame: CheckedFrame) -> np.ndarray:
    """(rows, columns, 2) pixels."""
    size = np.array(frame.calibration.size)
    columns, rows = np.rint(size * np.sqrt(_CELLS / size.prod())).astype(int)
    return (np.mgrid[:rows, :columns][::-1].transpose(1, 2, 0) + 0.5) * size / (columns, rows)


def without_cells(frame: CheckedFrame, cells: np.ndarray) -> tuple[CheckedFrame, float]:
    """Masks them and their neighbours. Also gives the share of the image that these are."""
    hidden = cv2.dilate(cells.astype(np.uint8), np.ones((3, 3), np.uint8))
    mask = cv2.resize(1 - hidden, frame.calibration.size, interpolation=cv2.INTER_NEAREST)
    return frame.masked(mask), float(hidden.mean())


def _votes(frame: CheckedFrame, earlier: Earlier, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which pixels were followed, and which of those move."""
    rays, inverse_depth = unproject(frame.calibration, pixels), 1 / frame.depth_at(pixels)
    known, typical = np.isfinite(inverse_depth), earlier.typical_inverse_depth

    def if_still(guess: float) -> np.ndarray:
        guessed = np.where(known, inverse_depth, guess)
        return Projected.into(earlier.frame, earlier.earlier_from_camera, rays, guessed).pixels

    far, usual, near = map(if_still, (0.0, typical, _NEAREST * typical))
    start, guess = frame.to_small(pixels), frame.to_small(usual)
    end, followed = follow(frame.pyramid, earlier.frame.pyramid, start, guess)
    back = follow(earlier.frame.pyramid, frame.pyramid, end, start + end - guess)[0]
    end = frame.from_small(end)
    followed &= np.linalg.norm(back - start, axis=1) < _ROUND_TRIP_PX
    followed &= np.isfinite(rays[:, 0]) & frame.sees(pixels) & earlier.frame.sees(end, 8)

    line = near - far
    along = (np.einsum("ni,ni->n", end - far, line) / (np.square(line).sum(axis=1) + 1e-9)).clip(0, 1)
    off = np.linalg.norm(end - far - along[:, None] * line, axis=1)
    allowed = np.hypot(
        _TOLERANCES * frame.max_error_px, _SHARE_OF_FLOW * np.linalg.norm(usual - pixels, axis=1)
    )
    unsure = (
        OUTLYING
        * earlier.travel_sigma
        * np.where(known, inverse_depth, typical)
        * focal_px(frame.calibration)
    )
    return followed, followed & (off > np.hypot(allowed, unsure))
