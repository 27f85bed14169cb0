"""Measures how much more motion blur one image has than the other, from their matches.

Patches of a sharp and a blurred image align badly, but two equally blurred ones align well. A straight blur
multiplies the power spectrum by sinc², and a power spectrum does not need exact matches.
"""

import functools
from dataclasses import dataclass

import cv2
import numpy as np

_PATCH_PX = 48
_PATCHES = 48
_MIN_PATCHES = 8
_LENGTHS_PX = np.arange(5.0, 30.5, 0.5)
_DIRECTIONS = 36
_MAX_FREQUENCY = 0.2  # cycles a pixel; above it noise and resampling outweigh the scene
_FLOOR = 0.02  # the share of the power that noise and the window's leakage leave at a zero of the sinc
_MIN_FIT = 0.65  # the correlation of the measured and the modelled spectrum
_GLANCE_STEP_PX = 3.0
_GLANCE_POINTS = 256
_MIN_ANISOTROPY = 1.4


@dataclass(frozen=True)
class Streak:
    """The blur that makes the sharper image of a pair like the other."""

    side: int  # the sharper image
    vector_px: np.ndarray  # (2,), from end to end, in that image
    fit: float  # up to 1, where the spectra differ exactly as this blur would make them

    def applied(self, image: np.ndarray) -> np.ndarray:
        angle = np.arctan2(self.vector_px[1], self.vector_px[0])
        return cv2.filter2D(image, -1, streak_kernel(float(np.linalg.norm(self.vector_px)), angle))


def streak_kernel(length_px: float, angle: float) -> np.ndarray:
    """A centred line of unit weight."""
    radius = int(length_px / 2) + 1
    along = np.linspace(-length_px / 2, length_px / 2, 64 * radius)
    edges = np.arange(-radius - 0.5, radius + 1)
    kernel = np.histogram2d(along * np.sin(angle), along * np.cos(angle), [edges, edges])[0]
    return kernel / kernel.sum()


def _anisotropy(greys: tuple[np.ndarray, np.ndarray], points: np.ndarray, affines: np.ndarray) -> float:
    """How unevenly over four directions the images differ in detail. It spares most pairs the spectra."""
    some = slice(None, None, 1 + len(points) // _GLANCE_POINTS)
    angles = np.arange(4) * np.pi / 4
    steps = _GLANCE_STEP_PX * np.column_stack([np.cos(angles), np.sin(angles)])
    offsets = np.vstack([steps, -steps, (0, 0)])
    curvatures = []
    for side, reach in enumerate((offsets, offsets @ affines[some].transpose(0, 2, 1))):
        at = (points[some, side, None] + reach).astype(np.float32)
        levels = cv2.remap(greys[side], at, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).astype(
            int
        )
        curvatures.append(np.abs(levels[:, :4] + levels[:, 4:8] - 2 * levels[:, 8:]).sum(0) + 1)
    ratios = curvatures[0] / curvatures[1]
    return float(ratios.max() / ratios.min())


def relative_blur(
    greys: tuple[np.ndarray, np.ndarray], points: np.ndarray, affines: np.ndarray
) -> Streak | None:
    """`points` (N, image, xy) are reliable matches, and `affines` (N, 2, 2) map image 0 to image 1 there."""
    usable = np.flatnonzero(np.abs(np.log(np.maximum(np.linalg.det(affines), 1e-9))) < np.log(16))
    if len(usable) < _MIN_PATCHES or _anisotropy(greys, points, affines) < _MIN_ANISOTROPY:
        return None
    some = usable[np.linspace(0, len(usable) - 1, min(len(usable), _PATCHES)).astype(int)]
    to_sharp = np.linalg.inv(affines[some]), affines[some]
    best = max((_fitted(greys, points[some], to_sharp[side], side) for side in (0, 1)), key=lambda s: s.fit)
    return best if best.fit > _MIN_FIT else None


def _fitted(
    greys: tuple[np.ndarray, np.ndarray], points: np.ndarray, to_sharp: np.ndarray, side: int
) -> Streak:
    """Supposes that image `side` is the sharper, and compares the spectra in the frame of the other."""
    band, vectors, models = _models()
    sharp = _log_power(greys[side], points[:, side], to_sharp)
    blurred = _log_power(greys[1 - side], points[:, 1 - side], np.broadcast_to(np.eye(2), to_sharp.shape))
    measured = (blurred - sharp)[band]
    measured -= measured.mean()
    # A faint pattern of the right shape is no blur, so it counts as if it were as strong as the model.
    strengths = np.sqrt(np.einsum("sf,sf->s", models, models))
    fits = models @ measured / (strengths * np.maximum(np.linalg.norm(measured), strengths))
    return Streak(side, np.median(to_sharp @ vectors[fits.argmax()], axis=0), float(fits.max()))


def _log_power(grey: np.ndarray, centres: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The mean over patches, each sampled along its own axes."""
    from scipy import fft

    corners = centres - axes.sum(2) * (_PATCH_PX - 1) / 2
    size, flags = (_PATCH_PX, _PATCH_PX), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    maps = np.dstack([axes, corners])
    patches = np.array(
        [cv2.warpAffine(grey, own, size, flags=flags, borderMode=cv2.BORDER_REFLECT) for own in maps],
        np.float32,
    )
    window = np.outer(np.hanning(_PATCH_PX), np.hanning(_PATCH_PX)).astype(np.float32)
    spectra = fft.rfft2((patches - patches.mean((1, 2), keepdims=True)) * window)
    return np.log(spectra.real**2 + spectra.imag**2 + 1).mean(0)


@functools.cache
def _models() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The frequencies that count, the streaks tried (S, 2), and their centred log responses (S, F)."""
    frequencies = np.stack(np.meshgrid(np.fft.rfftfreq(_PATCH_PX), np.fft.fftfreq(_PATCH_PX)), -1)
    radius = np.linalg.norm(frequencies, axis=-1)
    band = (radius > 1 / _PATCH_PX) & (radius < _MAX_FREQUENCY)
    angles = np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS
    vectors = (_LENGTHS_PX[:, None, None] * np.column_stack([np.cos(angles), np.sin(angles)])).reshape(-1, 2)
    responses = np.log(np.sinc(vectors @ frequencies[band].T) ** 2 + _FLOOR)
    return band, vectors, (responses - responses.mean(1, keepdims=True)).astype(np.float32)
