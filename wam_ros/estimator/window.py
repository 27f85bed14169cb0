"""The sliding window: the latest keyframes and their landmarks, adjusted together.

What leaves it is marginalised into a prior (Sibley et al. 2010), so no pixel is counted twice. Older
keyframes that the camera sees again take part as anchors, whose poses are held.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from wam_ros.core.table import rows_of
from wam_ros.estimator.bundle import OFFSET_SIGMA, Bundle, Noise, offset_shows
from wam_ros.estimator.equations import DOF
from wam_ros.estimator.factors import Between, Factor, Prior
from wam_ros.estimator.tables import Cameras, Landmarks, Observations
from wam_ros.geometry.reprojection import InverseDepths, reproject_rays
from wam_ros.geometry.rigid import adjoint, invert, orthonormalised

_ITERATIONS = 8
_HELD_SIGMA, _HELD_SCALE_SIGMA = 1e-7, 1e-4
_IMPLAUSIBLE_SIGMAS = 8.0  # from its prior: a wrong match that lies on its epipolar line
_MIN_SIGMA_PX = 0.02
ASSUMED_DEPTH_NOISE, _MIN_DEPTH_NOISE = 0.01, 2e-4  # as shares of the typical inverse depth


class SlidingWindow:
    """Hosts and cameras in its tables are keyframe ids, and an observation's landmark is a landmark's id."""

    def __init__(self, focal_px: float, typical_inverse_depth: float, depth_share: float = 1.0) -> None:
        self._depth_share = depth_share
        self.keyframes: list[int] = []  # those that may move, oldest first
        self.poses: dict[int, np.ndarray] = {}  # world_from_camera, of the anchors too
        self.skews: dict[int, np.ndarray] = {}
        self.landmarks, self.observations = Landmarks.none(), Observations.none()
        self.noise = Noise(0.5 / focal_px, ASSUMED_DEPTH_NOISE * typical_inverse_depth)
        self.offset = 0.0  # a measured inverse depth less the true one
        self._least_noise = Noise(_MIN_SIGMA_PX / focal_px, _MIN_DEPTH_NOISE * typical_inverse_depth)
        self._prior = Prior.on_offset(OFFSET_SIGMA * typical_inverse_depth)
        self._motions: list[Between] = []  # by an IMU or wheels
        self._sigmas = np.zeros(0)  # of the landmarks, as last solved
        self._covariance = np.zeros((0, 0))  # of the keyframes' unknowns, as last solved

    def add_first_keyframe(self, key: int, pose: np.ndarray) -> None:
        """Its pose defines the frame, and its skew is still to be found."""
        self.add_keyframe(key, pose)
        information = np.diag([*[_HELD_SIGMA**-2] * 6, 0, 0, 0, self._prior.hessian[-1, -1]])
        self._prior = Prior(
            np.array([key]), self._cameras([key]), self.offset, information, np.zeros(DOF + 1)
        )

    def hold_scale(self, first: int, second: int) -> None:
        """Fixes the present distance between two keyframes. One camera's unit is otherwise free."""
        baseline = (self.poses[second] - self.poses[first])[:3, 3]
        row = np.zeros((len(self.keyframes), DOF))
        for key, sign in ((first, -1), (second, 1)):
            row[self.keyframes.index(key), 3:6] = (
                sign * baseline @ self.poses[key][:3, :3] / (baseline @ baseline)
            )
        row = np.append(row, 0.0) / _HELD_SCALE_SIGMA
        cameras = self._cameras(self.keyframes)
        hessian, gradient, _ = self._prior.linearise(self._cameras(self._prior.cameras.tolist()), self.offset)
        known = np.append(np.arange(len(gradient) - 1), -1)  # the prior's keyframes are the oldest
        prior = Prior(np.array(self.keyframes), cameras, self.offset, np.outer(row, row), np.zeros(len(row)))
        prior.hessian[np.ix_(known, known)] += hessian
        prior.gradient[known] += gradient
        self._prior = prior

    def add_keyframe(self, key: int, pose: np.ndarray) -> None:
        self.keyframes.append(key)
        self.poses[key], self.skews[key] = pose, np.zeros(3)

    def add_anchor(self, key: int, pose: np.ndarray, skew: np.ndarray) -> None:
        if key not in self.poses:
            self.poses[key], self.skews[key] = pose, skew

    def add_motion(
        self, first: int, second: int, first_from_second: np.ndarray, covariance: np.ndarray
    ) -> None:
        """What an IMU or wheels measured between two of its keyframes."""
        self._motions.append(Between(np.array([first, second]), first_from_second, np.linalg.inv(covariance)))

    def add_landmarks(self, landmarks: Landmarks) -> None:
        self.landmarks = Landmarks.joined([self.landmarks, landmarks])

    def observe(self, observations: Observations) -> None:
        self.observations = Observations.joined([self.observations, observations])

    def optimise(self, max_ray_error: float) -> Observations:
        """Drops and returns the observations that lie further than `max_ray_error` from their landmarks."""
        self.observations = self.observations[np.argsort(self._landmark_rows(), kind="stable")]
        bundle, observations = (
            self._bundle(self.landmarks, self.observations, self._motions),
            self.observations,
        )
        solution = bundle.solve(
            self._cameras(self.poses), self.noise, _ITERATIONS, least_noise=self._least_noise,
            offset=self.offset, free_offset=offset_shows(observations.inverse_depth),
        )  # fmt: skip
        self.noise, self.offset, self._sigmas = solution.noise, solution.offset, solution.depths.sigma
        self.landmarks = replace(self.landmarks, inverse_depth=solution.depths.value)
        self.poses = dict(zip(self.poses, map(orthonormalised, solution.cameras.pose), strict=True))
        self.skews = dict(zip(self.poses, solution.cameras.skew, strict=True))
        self._covariance = bundle.correlation(solution) * solution.equations.covariance()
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
        all_rows = rows_of(np.concatenate(ids), landmarks.id[: len(self._sigmas)])
        for key, rows in zip(wanted, np.split(all_rows, np.cumsum(list(map(len, ids)))), strict=False):
            found[key] = depths = InverseDepths.unknown(len(rows))
            rows = rows[known := rows >= 0]
            view = reproject_rays(
                invert(self.poses[key]) @ poses,
                landmarks.ray.take(rows, 0),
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
        bundle = self._bundle(
            landmarks, observations, [each for each in self._motions if oldest in each.cameras]
        )
        self._motions = [each for each in self._motions if oldest not in each.cameras]
        equations = bundle.linearise(
            self._cameras(self.poses), self.offset, self.noise, landmarks.inverse_depth
        ).equations

        # The keyframes that stay get their skews' prior anew in every solve.
        staying = np.arange(1, len(self.keyframes))
        equations.add_skew_prior(staying, self._cameras(self.keyframes[1:]).skew, -(self.noise.skew**-2))

        # The Schur complement. Free keyframes keep their order, so the oldest has the first unknowns.
        hessian, gradient = equations.dense(), equations.gradient
        gain = hessian[DOF:, :DOF] @ np.linalg.inv(equations.block(0))
        self.keyframes.pop(0)
        hessian, gradient = (
            hessian[DOF:, DOF:] - gain @ hessian[:DOF, DOF:],
            gradient[DOF:] - gain @ gradient[:DOF],
        )
        self._prior = Prior(
            np.array(self.keyframes, int), self._cameras(self.keyframes), self.offset, hessian, gradient
        )

        self._sigmas = self._sigmas[~leaving[: len(self._sigmas)]]
        self.landmarks, self.observations = self.landmarks[~leaving], self.observations[~leaving[rows]]
        needed = {*self.keyframes, *np.union1d(self.landmarks.host, self.observations.camera).tolist()}
        self.poses = {key: pose for key, pose in self.poses.items() if key in needed}
        self.skews = {key: self.skews[key] for key in self.poses}

    def clear(self) -> None:
        """Marginalises everything. What is known of the depth offset and the noise remains."""
        while self.keyframes:
            self.marginalise_oldest()
        self.landmarks, self.observations = Landmarks.none(), Observations.none()
        self.poses, self.skews, self._sigmas = {}, {}, np.zeros(0)

    def _bundle(self, landmarks: Landmarks, observations: Observations, motions: list[Between]) -> Bundle:
        keys = np.array(list(self.poses), np.int64)
        factors: list[Factor] = [replace(self._prior, cameras=rows_of(self._prior.cameras, keys))]
        factors += [replace(each, cameras=rows_of(each.cameras, keys)) for each in motions]
        return Bundle(
            replace(landmarks, host=rows_of(landmarks.host, keys)),
            replace(
                observations,
                landmark=rows_of(observations.landmark, landmarks.id),
                camera=rows_of(observations.camera, keys),
            ),
            np.isin(keys, self.keyframes),
            factors,
            self._depth_share,
        )

    def _landmark_rows(self) -> np.ndarray:
        return rows_of(self.observations.landmark, self.landmarks.id)

    def _cameras(self, keys: Collection[int]) -> Cameras:
        poses, skews = [self.poses[key] for key in keys], [self.skews[key] for key in keys]
        return Cameras(np.reshape(poses, (-1, 4, 4)), np.reshape(skews, (-1, 3)))
