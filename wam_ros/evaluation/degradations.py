"""What a robot's motion and lighting do to the second image of a pair."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.io.text import is_number
from wam_ros.matching.interface import Matches
from wam_ros.matching.motion_blur import streak_kernel

# The default, lowest and highest amount: a length in pixels, a gain, two angles in degrees.
_AMOUNTS = {
    "blur": (15.0, 1.0, 200.0),
    "dark": (0.1, 0.0, 1.0),
    "roll": (45.0, -360.0, 360.0),
    "turn": (90.0, -270.0, 270.0),
}
_NOISE_GREY_LEVELS = 3.0


@dataclass(frozen=True)
class Degradation:
    kind: str
    amount: float

    @classmethod
    def parse(cls, text: str) -> "Degradation":
        """Reads "blur", "dark", "roll" or "turn", each with an optional ":amount"."""
        kind, _, amount = text.partition(":")
        if kind not in _AMOUNTS:
            raise WamError(
                f"unknown degradation {text!r}; use blur[:PX], dark[:GAIN], roll[:DEG] or turn[:DEG]"
            )
        default, lowest, highest = _AMOUNTS[kind]
        if amount and not (is_number(amount) and lowest <= float(amount) <= highest):
            raise WamError(f"degradation {text!r}: the amount is a number from {lowest:g} to {highest:g}")
        if kind == "turn" and float(amount or default) % 90:
            raise WamError(f"degradation {text!r}: a turn is a multiple of 90; use roll for other angles")
        return cls(kind, float(amount or default))

    def __str__(self) -> str:
        return f"{self.kind}:{self.amount:g}"

    def apply(self, image: np.ndarray, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        if self.kind == "blur":
            return cv2.filter2D(image, -1, streak_kernel(self.amount, rng.uniform(0, np.pi)))
        if self.kind == "dark":
            # One draw for all channels, or conversion to grey would average a third of the noise away.
            noise = rng.normal(0, _NOISE_GREY_LEVELS, image.shape[:2] + (1,) * (image.ndim - 2))
            return np.clip(np.rint(image * self.amount + noise), 0, 255).astype(np.uint8)
        if self.kind == "turn":
            return np.ascontiguousarray(np.rot90(image, self._quarters))
        return cv2.warpAffine(image, self._roll(image.shape), image.shape[1::-1], flags=cv2.INTER_CUBIC)

    def restore(self, matches: Matches, shape1: tuple[int, ...]) -> Matches:
        """Moves matches back to the clean image's pixels, where the ground truth holds.

        `shape1` is that of the degraded image.
        """
        if self.kind == "turn":
            (x, y), (height, width) = matches.points1.T, shape1[:2]
            for _ in range(self._quarters):
                x, y, height, width = height - 1 - y, x, width, height
            return replace(matches, points1=np.column_stack([x, y]))
        if self.kind != "roll":
            return matches
        back = cv2.invertAffineTransform(self._roll(shape1))
        return replace(matches, points1=(matches.points1 @ back[:, :2].T + back[:, 2]).astype(np.float32))

    @property
    def _quarters(self) -> int:
        return round(self.amount / 90) % 4

    def _roll(self, shape: tuple[int, ...]) -> np.ndarray:
        return cv2.getRotationMatrix2D(((shape[1] - 1) / 2, (shape[0] - 1) / 2), self.amount, 1.0)
