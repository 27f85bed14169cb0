"""Whether a sensor reads what the camera saw, and if not, the simplest cause that explains its readings.

The test is coarse on purpose. It admits what the window can calibrate, such as a mount that is 10° off.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wam_ros.geometry.statistics import DECISIVE, UNUSUAL

_TOLERANCE = 0.1  # the share of a motion that a sound but uncalibrated sensor may misread, as a sigma
_FITS = 2.5  # χ² for each degree of freedom
_ENOUGH_TO_NAME = 7  # rows. Some one of the many causes fits fewer by chance.
_DELAYS_S = np.arange(-0.4, 0.41, 0.02)
# Every way to wire three axes to three others, those with the fewest changes first.
_WIRINGS = np.array(
    sorted(
        (
            np.eye(3)[list(order)] * np.array(signs)[:, None]
            for order in itertools.permutations(range(3))
            for signs in itertools.product((1, -1), repeat=3)
        ),
        key=lambda wiring: min(np.abs(wiring - np.eye(3)).sum(), 1 + np.abs(wiring + np.eye(3)).sum()),
    )
)


@dataclass(frozen=True, eq=False)
class Cause:
    """The truth is `wiring` times what the sensor reads `delay_s` later. No wiring: nothing explains it."""

    wiring: np.ndarray | None
    delay_s: float = 0.0

    @property
    def stuck(self) -> np.ndarray:
        """(3,): the axes whose readings say nothing."""
        return np.zeros(3, bool) if self.wiring is None else np.abs(self.wiring).sum(axis=0) == 0

    @property
    def is_miswiring(self) -> bool:
        return self.wiring is not None and any(np.array_equal(self.wiring, own) for own in _WIRINGS[1:])

    def __str__(self) -> str:
        if self.wiring is None:
            return "contradict the camera"
        if self.delay_s:
            return f"are stamped {abs(self.delay_s):.2f} s {'late' if self.delay_s > 0 else 'early'}"
        if not self.wiring.any():
            return "repeat one value"
        if self.stuck.any():
            return f"repeat one value in {' and '.join(itertools.compress('xyz', self.stuck))}"
        if swapped := [name for name, own in zip("xyz", self.wiring.diagonal(), strict=True) if not own]:
            return f"have their {' and '.join(swapped)} axes swapped, as with a wrong mount"
        negated = [name for name, own in zip("xyz", self.wiring.diagonal(), strict=True) if own < 0]
        if negated:
            return "have the wrong sign" + (f" in {' and '.join(negated)}" if len(negated) < 3 else "")
        return f"are {1 / self.wiring[0, 0]:.3g} times what the camera sees"


@dataclass(frozen=True)
class Fit:
    misfit: float  # χ²
    gain: float  # what the camera sees, over what the sensor reads
    log_sigma: float  # of that gain


class Comparison:
    """(N, 3) rates by the camera and by a sensor, in the sensor's axes and at (N,) times.

    `sigmas` (N,) are the noise of their difference, which also holds the columns of `nuisance` (N, 3, K),
    each times a unit normal. With `any_gain`, the camera's unit of length is unknown. A sensor that `repeats`
    has read one value throughout. `later` gives its rates under a delay, better than interpolating does.
    """

    def __init__(
        self,
        times: np.ndarray,
        seen: np.ndarray,
        felt: np.ndarray,
        sigmas: np.ndarray,
        nuisance: np.ndarray | None = None,
        *,
        any_gain: bool = False,
        repeats: bool = False,
        later: Callable[[float], np.ndarray] | None = None,
    ) -> None:
        from scipy.linalg import solve_triangular

        self._repeats, self._later = repeats, later
        self._times, self._felt, self._any_gain = times, felt, any_gain
        columns = np.zeros((seen.size, 1)) if nuisance is None else nuisance.reshape(seen.size, -1)
        shared, noise = columns @ columns.T, np.diag(sigmas.repeat(3) ** 2)
        motion = np.square(noise @ np.linalg.solve(shared + noise, seen.ravel())).reshape(-1, 3).sum(axis=1)
        noise += np.diag((_TOLERANCE**2 * (motion + motion.mean()) / 2).repeat(3))
        self._whitening = solve_triangular(np.linalg.cholesky(shared + noise), np.eye(seen.size), lower=True)
        self._seen, self._limit = self._whitening @ seen.ravel(), _FITS * seen.size + DECISIVE**2
        self.sound = self.under(Cause(np.eye(3)))

    @cached_property
    def _misfits(self) -> np.ndarray:
        """Under each wiring."""
        fits = self._fits(self._felt @ _WIRINGS.swapaxes(1, 2), self._any_gain)
        return np.array([fit.misfit for fit in fits])

    @property
    def is_suspect(self) -> bool:
        """Whether another wiring fits clearly better, though perhaps not yet decisively."""
        return bool(self._misfits.min() < self.sound.misfit - UNUSUAL**2)

    @property
    def is_proven(self) -> bool:
        """Whether motion in a plane has refuted every other wiring but the mirror image in that plane."""
        return bool(np.count_nonzero(self._misfits < self.sound.misfit + DECISIVE**2) <= 2)

    def under(self, cause: Cause) -> Fit:
        assert cause.wiring is not None
        return self._fits(self._delayed(cause.delay_s)[None] @ cause.wiring.T, self._any_gain)[0]

    def allows(self, cause: Cause) -> bool:
        return self.under(cause).misfit < self._limit

    def refutes(self, cause: Cause) -> bool:
        """Whether the camera has moved enough to show that the sensor does not have that fault."""
        if self._repeats or cause.stuck.any():
            return not self._repeats
        return cause.wiring is None or self.under(cause).misfit > self.sound.misfit + DECISIVE**2

    def unrefuted(self, read: np.ndarray, expected: np.ndarray) -> Cause | None:
        """The simplest wiring that would take one direction to about the other, and still fits the motion."""
        causes = (Cause(wiring) for wiring in _WIRINGS if wiring @ read @ expected > math.sqrt(0.5))
        return next((cause for cause in causes if not self.refutes(cause)), None)

    def delay_s(self) -> float:
        """Zero, unless one fits decisively better."""
        fits = self._fits(np.array([self._delayed(delay) for delay in _DELAYS_S]), self._any_gain)
        misfits = np.array([fit.misfit for fit in fits])
        return float(_DELAYS_S[misfits.argmin()]) if misfits.min() < self.sound.misfit - DECISIVE**2 else 0.0

    def fault(self, *, may_be_late: bool = False) -> Cause | None:
        """None if the sensor is sound, as far as this motion shows."""
        if self._repeats and max(self._seen @ self._seen, self.sound.misfit) > self._limit:
            return Cause(np.zeros((3, 3)))
        misfits = self._misfits
        simplest = int(np.argmax(misfits < misfits.min() + DECISIVE**2))
        causes = {Cause(_WIRINGS[simplest]): misfits[simplest]}
        if (late := Cause(np.eye(3), self.delay_s())).delay_s:
            causes[late] = self.under(late).misfit
        sound = causes[late] if may_be_late and late.delay_s else self.sound.misfit
        if sound < self._limit and sound < misfits.min() + 2 * DECISIVE**2:
            return None
        if len(self._times) < _ENOUGH_TO_NAME:
            return Cause(None)
        if (scaled := self._fits(self._felt[None], any_gain=True)[0]).log_sigma < 1 / DECISIVE:
            causes[Cause(np.eye(3) * scaled.gain)] = scaled.misfit + DECISIVE**2
        best = min(causes, key=causes.__getitem__)
        explains = causes[best] < max(min(self._limit, self.sound.misfit), self.sound.misfit / 4)
        return best if explains else Cause(None)

    def _delayed(self, delay_s: float) -> np.ndarray:
        if self._later:
            return self._later(delay_s)
        return np.column_stack([np.interp(self._times + delay_s, self._times, own) for own in self._felt.T])

    def _fits(self, readings: np.ndarray, any_gain: bool) -> list[Fit]:
        felt = readings.reshape(len(readings), -1) @ self._whitening.T
        power = np.maximum(np.square(felt).sum(axis=1), 1e-30)
        gains = np.maximum(felt @ self._seen / power, 1e-30) if any_gain else np.ones(len(felt))
        misfits = np.square(self._seen - gains[:, None] * felt).sum(axis=1)
        sigmas = np.sqrt(np.maximum(misfits / len(self._seen), 1) / power) / gains
        return [Fit(*row) for row in np.column_stack([misfits, gains, sigmas]).tolist()]
