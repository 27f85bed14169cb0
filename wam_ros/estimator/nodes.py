"""The window's nodes, the calibration, and the factors between them.

They are one least-squares problem with the keyframes and their landmarks. A tie makes the motion between two
keyframes that of their nodes, and one prior over everything holds what has been marginalised. For a new
keyframe, the nodes are eliminated and the bundle is solved. Between keyframes, the landmarks stay eliminated.
"""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wam_ros.core.motion import ImuNoise
from wam_ros.estimator.calibration_prior import PLACING, TRAVEL, CalibrationPrior
from wam_ros.estimator.depth_gain import GROSS_GAIN, DepthGain
from wam_ros.estimator.forecast import UNKNOWN_VARIANCE, Forecast
from wam_ros.estimator.jumps import Jump, likeliest_jump
from wam_ros.estimator.kept import SCALE_SENSORS, KnownScale
from wam_ros.estimator.motion_factors import (
    GROUP_OF,
    ROW_GROUPS,
    ROWS,
    Group,
    Measured,
    bias_walk,
    camera_factor,
    linearise,
    unseen_covariance,
)
from wam_ros.estimator.motion_state import (
    ACCELEROMETER,
    BIAS,
    CALIBRATION,
    CALIBRATION_DOF,
    LOG_UNITS,
    NODE_DOF,
    TIME_OFFSET,
    WHEELS,
)
from wam_ros.estimator.quadratic import Quadratic, Values, numbers_of, pose_of, starts_of
from wam_ros.estimator.trail import Step
from wam_ros.geometry.rigid import adjoint, invert
from wam_ros.geometry.statistics import OUTLYING, chi2

LENS_ERROR = "lens"  # its name among the variables

_CONVERGED_CHI2 = 1.0
_HELD = 1e10  # the information that fixes the gauge
# Of a node's turn, position, velocity and log units. Any less would pass for a fast vehicle's scale.
_UNMEASURED_SIGMAS = np.repeat([10.0, 1000.0, 100.0, 10.0], [3, 3, 3, 1])
# Stated noise is measured at rest. Vibration and jitter may multiply its variance by up to this.
_NOISE_GAINS = 1.0, 50.0
_FIRST_NOISE_GAINS = np.array([1.0 if group == Group.DRIFT else 4.0 for group in Group])
_OFFSET_WALK = 1e-3  # s/√s. An image's instant moves with the exposure, and a driver's delay with the load.
_NOISE_INERTIA = 20.0  # degrees of freedom that the gains so far count as, beside those in the window


@dataclass(frozen=True)
class Node:
    """A node's name among the variables. A keyframe's is its id."""

    stamp_ns: int


@dataclass(frozen=True)
class Mount:
    """The name of one camera's pose on another, in a rig."""

    cameras: tuple[str, str]


@dataclass(frozen=True, eq=False)
class _Factor:
    measured: Measured
    ends: tuple[Node, Node]
    groups: Collection[Group] = (Group.CAMERA, Group.DRIFT)  # those of its rows that count
    keyframes: tuple[int, ...] = ()  # of a tie


@dataclass(frozen=True, eq=False)
class _Linearised:
    """Weighed rows, over all the unknowns."""

    errors: np.ndarray
    jacobian: np.ndarray
    groups: np.ndarray
    starts_ns: np.ndarray


class NodeChain:
    """Without an IMU or wheels it has no nodes, and only holds the keyframes' prior."""

    def __init__(self, stated: np.ndarray) -> None:
        self.prior = self.landmarks = Quadratic.around({})  # the latter: what they said, as last solved
        self.nodes: dict[Node, np.ndarray] = {}
        self.steps: list[Step] = []  # between them
        self.began_ns = 0  # the oldest node that it has had since it was built
        self.anchor = Node(0)  # the latest that the camera placed
        self.calibration, self.calibration_prior = stated, CalibrationPrior(stated)
        self.depth_gain = DepthGain()
        self.may_doubt_depth = True  # until the accelerometer has confirmed it
        self.noise_gains = _FIRST_NOISE_GAINS
        self.noise_excess = np.zeros(len(Group))  # how many times the largest gain the residuals surely need
        self.jump: Jump | None = None  # that the last solve showed
        self.covariance = np.zeros((0, 0))  # of the anchor, the newest node and the calibration
        self.wheel_doubt = self.tilt_doubt = 0.0  # variances that the calibration's other widths add
        self._keyframes: dict[Hashable, np.ndarray] = {}  # and what they share
        self.unsolved = 0  # nodes that have come since the last solve
        self._ties: list[_Factor] = []
        self._is_metric = False
        self._heard: set[str] = set()  # the sensors that have had factors since it began

    def __bool__(self) -> bool:
        return bool(self.nodes)

    @property
    def newest(self) -> Node:
        return next(reversed(self.nodes))

    @property
    def units(self) -> float:
        """Of the map in a metre, at the newest node."""
        return math.exp(numbers_of(self.nodes[self.newest])[LOG_UNITS])

    @property
    def up(self) -> np.ndarray:
        """In the first camera's axes, at the newest node."""
        return pose_of(self.nodes[self.newest])[2, :3]

    @property
    def calibration_covariance(self) -> np.ndarray:
        return self.covariance[-CALIBRATION_DOF:, -CALIBRATION_DOF:]

    def begin(
        self,
        run: Sequence[Step],
        values: Sequence[np.ndarray],
        learnt: Quadratic,
        scale: KnownScale | None,
        tilt_variance: float,
    ) -> None:
        """With a node at each end of these steps, and what was known before of the calibration, the scale
        and the first node's tilt."""
        self.clear()
        stamps = [run[0].start_ns, *(step.moment.stamp_ns for step in run)]
        self.nodes, self.steps = dict(zip(map(Node, stamps), values, strict=True)), list(run)
        self.anchor, self.noise_gains, self.began_ns = self.newest, _FIRST_NOISE_GAINS, stamps[0]
        first = Quadratic.around({Node(stamps[0]): values[0]})
        up = pose_of(values[0])[2, :3]
        first.hessian[:3, :3] = (np.eye(3) - np.outer(up, up)) / tilt_variance
        self._is_metric = run[0].moment.metric
        is_gross = self.may_doubt_depth and abs(numbers_of(values[0])[LOG_UNITS]) > GROSS_GAIN
        self.depth_gain = DepthGain.unknown() if is_gross else DepthGain()
        if scale and not self._is_metric:
            first.hessian[LOG_UNITS, LOG_UNITS] = 1 / scale.variance
            first.gradient[LOG_UNITS] = (
                numbers_of(values[0])[LOG_UNITS] - np.log(scale.units)
            ) / scale.variance
        self.prior += learnt + first

    def clear(self) -> None:
        """The keyframes keep what has been marginalised."""
        self.prior = self.prior.without([*self.nodes, CALIBRATION])
        self.nodes, self.steps, self._ties, self.jump, self._heard = {}, [], [], None, set()

    def restate(self, stated: np.ndarray) -> None:
        """While it has no nodes."""
        self.calibration, self.calibration_prior = stated.copy(), CalibrationPrior(stated)

    def forget_calibration(self, part: slice) -> None:
        """That part may have changed. What its earlier value has shown, such as the scale, stays."""
        stated = Quadratic.around({CALIBRATION: self.calibration_prior.stated})
        stated.hessian[part, part] = self.calibration_prior.quadratic.hessian[part, part]
        unknown = np.full(part.stop - part.start, UNKNOWN_VARIANCE)
        self.prior = (stated + self.prior).loosened(CALIBRATION, part, unknown)

    def add(self, step: Step, forecast: Forecast) -> None:
        """The forecast by the step's factors is the solution, but for linearising the older ones again."""
        self.steps.append(step)
        anchor, start, self.calibration, end = forecast.values()
        self.nodes |= {self.anchor: anchor, self.newest: start, Node(step.moment.stamp_ns): end}
        self.anchor = self.newest if step.moment.sighting else self.anchor
        self.covariance = forecast.next_covariance(moves_anchor=step.moment.sighting is not None)
        self.unsolved += 1

    def tie(self, keys: tuple[int, int], keyframes: Values, steps: tuple[Step, Step]) -> bool:
        """Two keyframes, and the steps that lead to their nodes. False if one of those nodes has gone."""
        ends = Node(steps[0].moment.stamp_ns), Node(steps[1].moment.stamp_ns)
        if not all(end in self.nodes for end in ends):
            return False
        sightings, seconds = (steps[0].ends[1], steps[1].ends[1]), (ends[1].stamp_ns - ends[0].stamp_ns) / 1e9
        motion = _motion(keyframes, keys)
        covariance = unseen_covariance(motion, sightings[1].inverse_depth, seconds)
        self._ties.append(_Factor(camera_factor(motion, sightings, covariance), ends, keyframes=keys))
        return True

    def on_keyframes(self, keyframes: Values) -> Quadratic:
        """What all but the landmarks say of the keyframes, around these values."""
        self._keyframes = dict(keyframes)
        system = self._system(self._factors(), robust=True)[0] if self else self.prior
        others = system.values.keys() - keyframes.keys()
        return (system.without(others) if others else system).at(keyframes)

    def take_landmarks(self, landmarks: Quadratic) -> None:
        """What they say of the keyframes, around their solution."""
        self.landmarks, self._keyframes = landmarks, dict(landmarks.values)

    def solve(self, iterations: int, *, fresh: bool = False) -> None:
        """Gauss-Newton, while the noise and the calibration's prior are fitted to the residuals.

        With `fresh` values, large errors are no outliers, and the noise so far has no weight.
        """
        factors, self.unsolved, self.jump = self._factors(), 0, None
        for iteration in range(iterations):
            settled = not fresh or iteration > 1
            system, rows = self._system(factors, robust=settled)
            system.absorb(self.landmarks)
            covariance = _inverse(system.hessian)
            change = -covariance @ system.gradient
            values = system.values_after(change)
            self.nodes = {node: values[node] for node in self.nodes}
            self.calibration = values[CALIBRATION]
            # The prior alone would take keyframes far from where it is linear, and be spoilt there.
            self._keyframes |= {key: values[key] for key in self.landmarks.values}
            own = system.unknowns([self.anchor, self.newest, CALIBRATION])
            self.covariance = covariance[np.ix_(own, own)]
            # A new node's own factors move it far, and linearly.
            done = not self._refit_priors(settled=settled) and (
                not fresh or -change @ system.gradient < _CONVERGED_CHI2
            )
            if settled and (fresh or done):
                self._fit_noise(rows, change, covariance, _NOISE_INERTIA / (2 if fresh else 1))
            if settled and done:
                first = NODE_DOF * len(self.nodes)
                self.jump = likeliest_jump(
                    rows.errors + rows.jacobian @ change, rows.jacobian, covariance,
                    slice(first, first + CALIBRATION_DOF), rows.starts_ns,
                )  # fmt: skip
                break
        self._doubt_widths()

    def _doubt_widths(self) -> None:
        prior, solved = self.calibration_prior, self.calibration_covariance
        if WHEELS in self._heard:
            self.wheel_doubt = prior.doubt(TRAVEL, self.calibration, solved).item()
        if ACCELEROMETER in self._heard:
            own, shared = PLACING.unknowns, self.covariance[:3, -CALIBRATION_DOF:]
            effects = np.linalg.solve(solved[np.ix_(own, own)], shared[:, own].T)
            self.tilt_doubt = (
                np.trace(effects.T @ prior.doubt(PLACING, self.calibration, solved) @ effects) / 2
            )

    def _refit_priors(self, *, settled: bool) -> bool:
        """Whether a width has changed. They take turns, as either may explain what the other would."""
        width, before = self.depth_gain.sigma, self.calibration_prior
        if settled and self._is_metric and self.may_doubt_depth and ACCELEROMETER in self.steps[-1].believed:
            solved = numbers_of(self.nodes[self.anchor])[LOG_UNITS]
            self.depth_gain = self.depth_gain.refitted(solved, self.covariance[LOG_UNITS, LOG_UNITS])
        if self.depth_gain.sigma == width:
            self.calibration_prior = before.refitted(self.calibration, self.calibration_covariance)
        return self.depth_gain.sigma != width or self.calibration_prior is not before

    def marginalise_nodes(self, kept: int, noise: ImuNoise) -> None:
        """All but the latest, and the anchor."""
        if len(self.nodes) <= kept + 1:
            return
        leaving = set(list(self.nodes)[:-kept]) - {self.anchor}
        self._absorb([factor for factor in self._factors() if leaving.intersection(factor.ends)], leaving)
        gone = [step for step in self.steps if leaving & {Node(step.start_ns), Node(step.moment.stamp_ns)}]
        self.steps = [step for step in self.steps if step not in gone]
        self.nodes = {node: value for node, value in self.nodes.items() if node not in leaving}
        seconds = sum(step.seconds for step in gone)
        walk = bias_walk(noise, seconds) * self.noise_gains[Group.ACCELEROMETER]
        if CALIBRATION in self.prior.values and walk.all():
            self.prior = self.prior.loosened(CALIBRATION, BIAS, walk)
            own = slice(TIME_OFFSET, TIME_OFFSET + 1)
            self.prior = self.prior.loosened(CALIBRATION, own, np.array([_OFFSET_WALK**2 * seconds]))

    def marginalise_keyframe(self, key: int, leaving: Quadratic) -> None:
        """`leaving` is what the landmarks that go with it say."""
        self.prior += leaving
        self._keyframes.update(leaving.values)
        self._absorb([tie for tie in self._ties if key in tie.keyframes], {key})
        self._keyframes.pop(key, None)
        self.landmarks = Quadratic.around({})

    def forget_keyframes(self) -> None:
        lasting = CALIBRATION, LENS_ERROR
        self.prior = self.prior.without(
            [key for key in self.prior.values if not isinstance(key, Node | Mount) and key not in lasting]
        )
        self.landmarks, self._keyframes, self._ties = Quadratic.around({}), {}, []

    def learnt(self) -> Quadratic:
        """What all the measurements so far say of the calibration."""
        system = self._quadratic(self._factors(), robust=True)[0]
        system.absorb(self.landmarks)
        return system.without(system.values.keys() - {CALIBRATION})

    def _absorb(self, factors: list[_Factor], leaving: Collection[Hashable]) -> None:
        if factors:
            used = {key for factor in factors for key in (*factor.ends, *factor.keyframes)}
            total = self._quadratic(factors, robust=True)[0]
            self.prior = total.without(
                {*leaving, *total.values.keys() - used - {CALIBRATION, *self.prior.values}}
            )
        else:
            self.prior = self.prior.without(leaving)
        absorbed = {factor.ends for factor in factors if factor.keyframes}
        self._ties = [tie for tie in self._ties if tie.ends not in absorbed]
        for step in self.steps:
            step.tied |= (Node(step.anchor.stamp_ns), Node(step.moment.stamp_ns)) in absorbed

    def _factors(self) -> list[_Factor]:
        factors, tied = list(self._ties), {tie.ends for tie in self._ties}
        for step in self.steps:
            anchor, start, end = map(Node, (step.anchor.stamp_ns, step.start_ns, step.moment.stamp_ns))
            groups = [GROUP_OF[sensor] for sensor in step.believed]
            factors += [_Factor(measured, (start, end), groups) for measured in step.readings.factors]
            factors.append(_Factor(step.drift, (start, end)))
            if step.seen and anchor in self.nodes and not (step.tied or (anchor, end) in tied):
                factors.append(_Factor(step.seen, (anchor, end)))
        return factors

    def _system(self, factors: list[_Factor], *, robust: bool) -> tuple[Quadratic, _Linearised]:
        """With the priors on what is calibrated, and the gauge: the anchor's position and heading.

        What else no sensor measures is held too, or the errors of linearising would send it anywhere.
        """
        self._heard.update(*(step.believed for step in self.steps))
        system, rows = self._quadratic(factors, robust=robust)
        system.absorb(self.calibration_prior.quadratic)
        own, up = system.unknowns([self.anchor]), pose_of(self.nodes[self.anchor])[2, :3]
        system.hessian[np.ix_(own[:3], own[:3])] += _HELD * (
            np.outer(up, up) if ACCELEROMETER in self._heard else np.eye(3)
        )
        system.hessian[own[3:6], own[3:6]] += _HELD
        if self._is_metric:
            weight = self.depth_gain.sigma**-2
            system.hessian[own[LOG_UNITS], own[LOG_UNITS]] += weight
            system.gradient[own[LOG_UNITS]] += weight * numbers_of(self.nodes[self.anchor])[LOG_UNITS]
        elif not self._heard & SCALE_SENSORS:
            system.hessian[own[LOG_UNITS], own[LOG_UNITS]] += _HELD
        nodes = np.arange(NODE_DOF * len(self.nodes))
        system.hessian[nodes, nodes] += np.tile(_UNMEASURED_SIGMAS**-2, len(self.nodes))
        return system, rows

    def _quadratic(self, factors: list[_Factor], *, robust: bool) -> tuple[Quadratic, _Linearised]:
        """The prior and these factors. The nodes come first, and then the calibration."""
        values: dict[Hashable, np.ndarray] = dict([*self.nodes.items(), (CALIBRATION, self.calibration)])
        values |= {key: own for key, own in self.prior.values.items() if key not in values} | self._keyframes
        system, rows = self.prior.at(values), self._linearised(factors, values, robust)
        system.hessian[:] += rows.jacobian.T @ rows.jacobian
        system.gradient[:] += rows.errors @ rows.jacobian
        return system, rows

    def _linearised(self, factors: list[_Factor], values: Values, robust: bool) -> _Linearised:
        starts, count = starts_of(values), len(factors)
        motions = {
            index: _motion(values, factor.keyframes)
            for index, factor in enumerate(factors)
            if factor.keyframes
        }
        measured = [factor.measured for factor in factors]
        for index, motion in motions.items():
            measured[index] = replace(
                measured[index], numbers=np.append(motion, measured[index].numbers[16:])
            )
        ends = np.array([[starts[end] // NODE_DOF for end in factor.ends] for factor in factors])
        errors, parts = linearise(measured, ends, np.array(list(self.nodes.values())), self.calibration)

        jacobian = np.zeros((count, ROWS, starts_of({**values, None: np.zeros(0)})[None]))
        columns = np.hstack([
            (NODE_DOF * ends[:, :, None] + np.arange(NODE_DOF)).reshape(count, -1),
            np.tile(starts[CALIBRATION] + np.arange(CALIBRATION_DOF), (count, 1)),
        ])  # fmt: skip
        np.put_along_axis(jacobian, columns[:, None], parts, axis=2)
        for index, motion in motions.items():
            whitening = measured[index].whitening[:, :6]
            first, second = (starts[key] for key in factors[index].keyframes)
            jacobian[index, :, first : first + 6] = whitening @ adjoint(invert(motion))
            jacobian[index, :, second : second + 6] = -whitening

        groups = ROW_GROUPS[[each.kind for each in measured]]
        counts = np.zeros((count, width := len(Group)), bool)
        counts.flat[[width * at + group for at, own in enumerate(factors) for group in own.groups]] = True
        weights = np.take_along_axis(counts, groups, axis=1) / self.noise_gains[groups]
        if robust:
            cells = groups + len(Group) * np.arange(count)[:, None]
            weights /= np.maximum(
                np.bincount(cells.ravel(), (weights * errors**2).ravel())[cells] / chi2(6, OUTLYING), 1
            )
        used = weights > 0
        roots = np.sqrt(weights[used])
        starts_ns = np.repeat([factor.ends[0].stamp_ns for factor in factors], used.sum(axis=1))
        return _Linearised(errors[used] * roots, jacobian[used] * roots[:, None], groups[used], starts_ns)

    def _fit_noise(
        self, rows: _Linearised, change: np.ndarray, covariance: np.ndarray, inertia: float
    ) -> None:
        """Each group's variance, from its residuals and its share of the redundancy (Förstner 1979)."""
        used = np.flatnonzero(rows.jacobian.any(axis=0))
        jacobian = rows.jacobian[:, used]
        redundancy = 1 - np.einsum("ij,ij->i", jacobian @ covariance[used].take(used, 1), jacobian)
        squares, freedom = (
            np.bincount(rows.groups, each, len(Group))
            for each in ((rows.errors + jacobian @ change[used]) ** 2, redundancy)
        )
        unexplained = self.noise_gains * squares / _NOISE_GAINS[1] - chi2(6, OUTLYING)
        self.noise_excess = unexplained / np.maximum(freedom, 1e-9)
        self.noise_gains = np.clip(
            self.noise_gains * (squares + inertia) / (freedom + inertia), *_NOISE_GAINS
        )


def _motion(values: Values, keys: tuple[int, ...]) -> np.ndarray:
    return invert(pose_of(values[keys[0]])) @ pose_of(values[keys[1]])


def _inverse(hessian: np.ndarray) -> np.ndarray:
    """Raises LinAlgError if it is not positive definite."""
    from scipy.linalg import lapack

    scales = (np.abs(hessian.diagonal()) + 1 / UNKNOWN_VARIANCE) ** -0.5
    scaled = hessian * (products := np.outer(scales, scales))
    scaled.flat[:: len(scaled) + 1] += 1e-11
    factor, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("the window's equations are not positive definite")
    upper = lapack.dpotri(factor, overwrite_c=True)[0]  # with zeros below the diagonal
    upper.flat[:: len(upper) + 1] /= 2
    return (upper + upper.T) * products
