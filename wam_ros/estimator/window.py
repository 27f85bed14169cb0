"""The sliding window: the latest keyframes and their landmarks, adjusted together.

What leaves it is marginalised into a prior (Sibley et al. 2010), so no pixel is counted twice. Older
keyframes that the camera sees again take part as anchors, whose poses are held.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from wam_ros.core.table import rows_of
from wam_ros.estimator import lens_error
from wam_ros.estimator.bundle import Bundle, Noise
from wam_ros.estimator.depth_model import STEREO_PAIR, DepthModel
from wam_ros.estimator.equations import DOF, LENS, OFFSET, SHARED, NormalEquations
from wam_ros.estimator.factors import Prior
from wam_ros.estimator.footing import SCALE_DRIFT
from wam_ros.estimator.motion_state import stated_calibration
from wam_ros.estimator.nodes import LENS_ERROR, Mount, NodeChain
from wam_ros.estimator.quadratic import Quadratic, Values, with_pose
from wam_ros.estimator.tables import Cameras, Landmarks, Observations
from wam_ros.geometry.assumptions import DEPTH_NOISE, LEAST_DEPTH_NOISE, LEAST_NOISE_PX
from wam_ros.geometry.reprojection import InverseDepths, reproject_rays
from wam_ros.geometry.rigid import adjoint, invert, to_vector
from wam_ros.geometry.similarity import rigid_part

_OFFSET = "offset"  # the depths', among the variables
_ITERATIONS = 8
_HELD_SIGMA, _HELD_SCALE_SIGMA = 1e-7, 1e-4
_IMPLAUSIBLE_SIGMAS = 8.0  # from its prior: a wrong match that lies on its epipolar line
_BIASED = 0.2  # the turn, for each radian of parallax, that shows a lens as well as the tracks' bias hides it


class SlidingWindow:
    """Hosts and cameras in its tables are keyframe ids, and an observation's landmark is a landmark's id."""

    def __init__(
        self,
        focal_px: float,
        typical_inverse_depth: float,
        depths: DepthModel = STEREO_PAIR,
        chain: NodeChain | None = None,
        lens: np.ndarray | None = None,
        lens_overrated: float = 1.0,
    ) -> None:
        """The `chain` of nodes outlasts an earlier window's keyframes, and so may its `lens`'s error."""
        self._depths, self._chain = depths, NodeChain(stated_calibration(None)) if chain is None else chain
        self.keyframes: list[int] = []  # those that may move, oldest first
        self.poses: dict[int, np.ndarray] = {}  # world_from_camera, of the anchors too
        self.skews: dict[int, np.ndarray] = {}
        self.landmarks, self.observations = Landmarks.none(), Observations.none()
        self.noise = Noise(0.5 / focal_px, DEPTH_NOISE * typical_inverse_depth)
        self.offset = 0.0  # a measured inverse depth less the true one
        self._least_noise = Noise(LEAST_NOISE_PX / focal_px, LEAST_DEPTH_NOISE * typical_inverse_depth)
        self._chain.forget_keyframes()
        self.lens, self._lensed = np.zeros(2) if lens is None else lens, set[int]()
        self.lens_sigmas, self._lens_overrated = lens_error.SIGMAS, lens_overrated
        self._offset_sigma = depths.offset_sigma * typical_inverse_depth
        information = np.diag([self._offset_sigma**-2, 0, 0])
        if lens is None:
            self._chain.prior = self._chain.prior.without([LENS_ERROR])
            information[LENS, LENS] = np.diag((lens_overrated / lens_error.SIGMAS) ** 2)
        self._chain.prior += Quadratic.around(self.values([]), information)
        self._correlation = (
            1.0  # how far the bundle, which takes errors as independent, overrates its information
        )
        self._sigmas = np.zeros(0)  # of the landmarks, as last solved
        self._covariance = np.zeros((0, 0))  # of the keyframes' unknowns, as last solved

    def add_first_keyframe(self, key: int, pose: np.ndarray, *, lensed: bool = False) -> None:
        """Its pose defines the frame, and its skew is still to be found."""
        self.add_keyframe(key, pose, lensed=lensed)
        self._hold(key)

    def _hold(self, key: int) -> None:
        information = np.diag(np.repeat([_HELD_SIGMA**-2, 0], [6, DOF - 6 + SHARED]))
        self._chain.prior += Quadratic.around(self.values([key]), information)

    def hold_scale(self, first: int, second: int) -> None:
        """Fixes the present distance between two keyframes. One camera's unit is otherwise free."""
        baseline = (self.poses[second] - self.poses[first])[:3, 3]
        row = np.zeros((len(self.keyframes), DOF))
        for key, sign in ((first, -1), (second, 1)):
            row[self.keyframes.index(key), 3:6] = (
                sign * baseline @ self.poses[key][:3, :3] / (baseline @ baseline)
            )
        row = np.append(row, np.zeros(SHARED)) / _HELD_SCALE_SIGMA
        self._chain.prior += Quadratic.around(self.values(), np.outer(row, row))

    def values(self, keys: Collection[int] | None = None) -> Values:
        """Of these keyframes or all, and then of what they share: the bundle's unknowns, in its order."""
        keys = self.keyframes if keys is None else keys
        return {key: with_pose(self.poses[key], self.skews[key]) for key in keys} | {
            _OFFSET: np.array([self.offset]),
            LENS_ERROR: self.lens,
        }

    def add_keyframe(self, key: int, pose: np.ndarray, *, lensed: bool = False) -> None:
        """A `lensed` one was taken through the lens whose error is estimated."""
        self.keyframes.append(key)
        self.poses[key], self.skews[key] = pose, np.zeros(3)
        self._lensed |= {key} if lensed else set()

    def add_anchor(self, key: int, pose: np.ndarray, skew: np.ndarray, *, lensed: bool) -> None:
        if key not in self.poses:
            self.poses[key], self.skews[key] = pose, skew
            self._lensed |= {key} if lensed else set()

    def join_rigidly(
        self, keys: tuple[int, int], cameras: tuple[str, str], covariance: np.ndarray, sigmas: np.ndarray
    ) -> None:
        """Two keyframes of a rig. The mount between their `cameras` is a variable. It begins as they stand,
        with that `covariance`, and each pair keeps to it within `sigmas`."""
        mount, chain = invert(self.poses[keys[0]]) @ self.poses[keys[1]], self._chain
        values = {**self.values(keys), Mount(cameras): with_pose(mount)}
        rows = (
            np.hstack([-adjoint(invert(mount)) @ np.eye(6, DOF), np.eye(6, DOF + SHARED), -np.eye(6)])
            / sigmas[:, None]
        )
        joint = Quadratic.around(values, rows.T @ rows)
        if Mount(cameras) not in chain.prior.values:
            joint.hessian[-6:, -6:] += np.linalg.inv(covariance)
        chain.prior += joint

    def forget_mounts(self, cameras: Collection[tuple[str, str]]) -> None:
        self._chain.prior = self._chain.prior.without(list(map(Mount, cameras)))

    def add_landmarks(self, landmarks: Landmarks) -> None:
        self.landmarks = Landmarks.joined([self.landmarks, landmarks])

    def observe(self, observations: Observations) -> None:
        self.observations = Observations.joined([self.observations, observations])

    def optimise(self, max_ray_error: float) -> Observations:
        """Drops and returns the observations that lie further than `max_ray_error` from their landmarks."""
        self.observations = self.observations[np.argsort(self._landmark_rows(), kind="stable")]
        rest, observations = self._chain.on_keyframes(self.values()), self.observations
        bundle = self._bundle(self.landmarks, observations, rest)
        for free_offset in dict.fromkeys([self._depths.shows_offset(observations.inverse_depth), False]):
            solution = bundle.solve(
                self._cameras(self.poses), self.noise, _ITERATIONS, least_noise=self._least_noise,
                shared=self._shared, free_offset=free_offset,
            )  # fmt: skip
            # No sensor has a larger one. Landmarks on a passer-by would ask for it, and spoil every depth.
            if abs(solution.shared[OFFSET]) < _IMPLAUSIBLE_SIGMAS * self._offset_sigma:
                break
        self.offset, self.lens = float(solution.shared[OFFSET]), solution.shared[LENS]
        self.noise, self._sigmas = solution.noise, solution.depths.sigma
        self.landmarks = replace(self.landmarks, inverse_depth=solution.depths.value)
        self.poses = dict(zip(self.poses, map(rigid_part, solution.cameras.pose), strict=True))
        self.skews = dict(zip(self.poses, solution.cameras.skew, strict=True))
        if self._chain:
            landmarks = self._quadratic(solution.equations)
            landmarks.absorb(rest, -1.0)
            self._chain.take_landmarks(landmarks)
        self._correlation = bundle.correlation(solution)
        covariance = self._correlation * solution.equations.covariance()
        self._covariance = covariance
        self.lens_sigmas = self._lens_overrated * np.sqrt(covariance.diagonal()[-SHARED:][LENS])
        astray = (
            np.abs(solution.depths.value - self.landmarks.prior_mean)
            > _IMPLAUSIBLE_SIGMAS * self.landmarks.prior_sigma
        )
        wrong = (solution.ray_errors > max_ray_error) | astray[self._landmark_rows()]
        self.observations = observations[~wrong]
        return observations[wrong]

    def relative_covariance(self, first: int, second: int) -> np.ndarray:
        """6×6, of the pose of `second` in `first`, as last solved. An anchor counts as exact."""
        jacobian = np.zeros((6, len(self._covariance)))
        for key, part in (
            (first, -adjoint(invert(self.poses[second]) @ self.poses[first])),
            (second, np.eye(6)),
        ):
            if key in self.keyframes:
                start = DOF * self.keyframes.index(key)
                jacobian[:, start : start + 6] = part
        covariance = jacobian @ self._covariance @ jacobian.T
        return (covariance + covariance.T) / 2

    def depths_in(self, wanted: Mapping[int, np.ndarray]) -> dict[int, InverseDepths]:
        """Of the given landmarks in each keyframe, as last solved. Unknown for those that it lacks."""
        landmarks, poses, found = self.landmarks, self._cameras(self.poses).pose, {}
        hosts, ids = rows_of(landmarks.host, np.array(list(self.poses))), list(wanted.values())
        rays = lens_error.corrected(
            landmarks.ray, np.isin(landmarks.host, list(self._lensed))[:, None] * self.lens
        )
        all_rows = rows_of(np.concatenate(ids), landmarks.id[: len(self._sigmas)])
        for key, rows in zip(wanted, np.split(all_rows, np.cumsum(list(map(len, ids)))), strict=False):
            found[key] = depths = InverseDepths.unknown(len(rows))
            rows = rows[known := rows >= 0]
            view = reproject_rays(
                invert(self.poses[key]) @ poses,
                rays.take(rows, 0),
                landmarks.inverse_depth[rows],
                hosts[rows],
            )
            depths.value[known] = view.seen[:, 2]
            depths.sigma[known] = np.where(
                view.in_front, self._sigmas[rows] * abs(view.by_depth[:, 2]), np.inf
            )
        return found

    def marginalise_oldest(self) -> None:
        """Takes out the oldest keyframe and the landmarks that it sees, and keeps what they said."""
        oldest, rows = self.keyframes[0], self._landmark_rows()
        leaving = self.landmarks.host == oldest
        leaving[rows[self.observations.camera == oldest]] = True
        moving = np.isin(self.landmarks.host, self.keyframes)
        moving[rows[np.isin(self.observations.camera, self.keyframes)]] = True
        leaving |= ~moving  # only anchors see these
        order = np.argsort(rows, kind="stable")
        landmarks, observations = self.landmarks[leaving], self.observations[order[leaving[rows[order]]]]
        bundle = self._bundle(landmarks, observations)
        equations = bundle.linearise(
            self._cameras(self.poses), self._shared, self.noise, landmarks.inverse_depth
        ).equations

        # The keyframes that stay get their skews' prior anew in every solve.
        staying = np.arange(1, len(self.keyframes))
        equations.add_skew_prior(staying, self._cameras(self.keyframes[1:]).skew, -(self.noise.skew**-2))
        has_depths = bool(np.isfinite(self.observations.inverse_depth).any())
        if has_depths and self._lensed:
            equations.discount_lens(self._turning_share())
        self._chain.marginalise_keyframe(oldest, self._quadratic(equations))
        self._chain.prior = self._chain.prior.loosened(LENS_ERROR, slice(2), lens_error.WALK**2)
        self.keyframes.pop(0)
        # Across a blind stretch, the prior would hold the rest so loosely that its own errors could move it.
        if self.keyframes and not np.isin(observations.camera, self.keyframes).any():
            self._hold(self.keyframes[0])
        if self.keyframes and has_depths:
            self._let_scale_drift()

        self._sigmas = self._sigmas[~leaving[: len(self._sigmas)]]
        self.landmarks, self.observations = self.landmarks[~leaving], self.observations[~leaving[rows]]
        needed = {*self.keyframes, *np.union1d(self.landmarks.host, self.observations.camera).tolist()}
        self.poses = {key: pose for key, pose in self.poses.items() if key in needed}
        self.skews = {key: self.skews[key] for key in self.poses}
        self._lensed &= needed

    def clear(self) -> None:
        """Marginalises everything. What is known of the depth offset and the noise remains."""
        while self.keyframes:
            self.marginalise_oldest()
        self.landmarks, self.observations = Landmarks.none(), Observations.none()
        self.poses, self.skews, self._sigmas = {}, {}, np.zeros(0)

    @property
    def _shared(self) -> np.ndarray:
        return np.append(self.offset, self.lens)

    def _turning_share(self) -> float:
        """Of the image's motion across the window. Only that part tells a depth camera's lens: in travel,
        the tracks' bias against the depths looks the same as a lens's error."""
        keys = [key for key in self.keyframes if key in self._lensed]
        steps = np.array(
            [to_vector(invert(self.poses[a]) @ self.poses[b]) for a, b in pairwise(keys)]
        ).reshape(-1, 6)
        turn = np.sum(steps[:, :3] ** 2)
        parallax = np.sum(steps[:, 3:] ** 2) * np.nanmedian(self.observations.inverse_depth) ** 2
        return float(turn / (turn + _BIASED**2 * parallax + 1e-12))

    def _let_scale_drift(self) -> None:
        """Tracks hand the scale on with a bias, as a patch on an edge keeps to its nearer side. A prior that
        held the scale as firmly as they claim would outweigh the depths that the window measures now."""
        prior, origin = self._chain.prior, self.poses[self.keyframes[0]][:3, 3]
        step = np.zeros(len(prior.gradient))
        for key in self.keyframes:
            pose = self.poses[key]
            step[prior.unknowns([key])[3:6]] = SCALE_DRIFT * (pose[:3, 3] - origin) @ pose[:3, :3]
        self._chain.prior = prior.loosened_along(step)

    def _quadratic(self, equations: NormalEquations) -> Quadratic:
        return Quadratic(
            self.values(), equations.dense() / self._correlation, equations.gradient / self._correlation
        )

    def _bundle(
        self, landmarks: Landmarks, observations: Observations, rest: Quadratic | None = None
    ) -> Bundle:
        """`rest` is what all else says, around the present values."""
        keys, factors = np.array(list(self.poses), np.int64), []
        if rest:
            own, weight = rows_of(np.array(self.keyframes), keys), self._correlation
            factors.append(
                Prior(
                    own,
                    self._cameras(self.keyframes),
                    self._shared,
                    weight * rest.hessian,
                    weight * rest.gradient,
                )
            )
        return Bundle(
            replace(landmarks, host=rows_of(landmarks.host, keys)),
            replace(
                observations,
                landmark=rows_of(observations.landmark, landmarks.id),
                camera=rows_of(observations.camera, keys),
            ),
            np.isin(keys, self.keyframes),
            factors,
            self._depths.share,
            np.isin(keys, list(self._lensed)),
        )

    def _landmark_rows(self) -> np.ndarray:
        return rows_of(self.observations.landmark, self.landmarks.id)

    def _cameras(self, keys: Collection[int]) -> Cameras:
        poses, skews = [self.poses[key] for key in keys], [self.skews[key] for key in keys]
        return Cameras(np.reshape(poses, (-1, 4, 4)), np.reshape(skews, (-1, 3)))
