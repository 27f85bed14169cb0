"""Turns a rough essential matrix into the motion between two views that fits their matches best.

Distances are Sampson's (Hartley and Zisserman, Multiple View Geometry, 11.4.3). Points are (N, 3) homogeneous
rays, and `turn` and `shift` are the rotation and the unit translation of camera1_from_camera0.
"""

import cv2
import numpy as np

from wam_ros.geometry.rigid import make_pose

_MOST_STEPS = 10
_MIN_INLIERS = 6  # any five matches fit


def refined_motion(
    essential: np.ndarray, points0: np.ndarray, points1: np.ndarray, max_error: float
) -> tuple[np.ndarray, float] | None:
    """camera1_from_camera0 with a translation of length 1, and its MSAC cost. None if too few matches fit."""
    *turns, shift = cv2.decomposeEssentialMat(essential)
    shift = shift.ravel()
    near = np.abs(_distances(turns[0], shift, points0, points1)[0]) < max_error
    turn = max(turns, key=lambda each: _parallaxes(each, shift, points0[near], points1[near])[1].sum())
    turn, shift, error = _refined(turn, shift, points0, points1, max_error)
    near = np.abs(error) < max_error
    parallax, _ = _parallaxes(turn, shift, points0[near], points1[near])
    votes = np.clip(parallax / max_error, -1, 1)  # a point that is too far to tell has less of a say
    sign = 1 if votes.sum() >= 0 else -1
    inliers = error[near][sign * parallax > -max_error]
    cost = float((inliers**2).sum() / max_error**2 + len(error) - len(inliers))
    return (make_pose(turn, sign * shift), cost) if len(inliers) >= _MIN_INLIERS else None


def _parallaxes(
    turn: np.ndarray, shift: np.ndarray, points0: np.ndarray, points1: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each match's parallax, negative behind the cameras, and whether its rays are on one side of `shift`."""
    rays = [each / np.linalg.norm(each, axis=1, keepdims=True) for each in (points0 @ turn.T, points1)]
    cosine0, cosine1 = (np.clip(each @ shift, -1, 1) for each in rays)
    return np.arccos(cosine0) - np.arccos(cosine1), (rays[0] * rays[1]).sum(axis=1) >= cosine0 * cosine1


def _distances(
    turn: np.ndarray, shift: np.ndarray, points0: np.ndarray, points1: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each match's signed distance, the constraint's slope there, and the nearest two points that fit."""
    essential = np.cross(shift, turn.T).T
    line0, line1 = points1 @ essential, points0 @ essential.T
    slope = np.sqrt((line0[:, :2] ** 2 + line1[:, :2] ** 2).sum(axis=1) + 1e-18)
    error = (line1 * points1).sum(axis=1) / slope
    along = (error / slope)[:, None] * [1, 1, 0]
    return error, slope, points0 - along * line0, points1 - along * line1


def _refined(
    turn: np.ndarray, shift: np.ndarray, points0: np.ndarray, points1: np.ndarray, max_error: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gauss-Newton under a Cauchy loss of half the tolerance. Also returns the matches' distances."""
    for _ in range(_MOST_STEPS):
        # Derivatives belong at the points that fit. At the measured ones they pull towards less parallax.
        error, slope, fitted0, fitted1 = _distances(turn, shift, points0, points1)
        turned, sideways = fitted0 @ turn.T, np.linalg.svd(shift[None])[2][1:].T
        by_turn, by_shift = np.cross(turned, np.cross(fitted1, shift)), np.cross(turned, fitted1) @ sideways
        jacobian = np.hstack([by_turn, by_shift]) / slope[:, None]
        weighted = jacobian.T * ((np.abs(error) < 2 * max_error) / (1 + (2 * error / max_error) ** 2))
        information = weighted @ jacobian
        step = -np.linalg.lstsq(information, weighted @ error, rcond=1e-12)[0]
        turn, shift = cv2.Rodrigues(step[:3])[0] @ turn, shift + sideways @ step[3:]
        shift = shift / np.linalg.norm(shift)
        if step @ information @ step < (max_error / 2) ** 2:
            break
    return turn, shift, _distances(turn, shift, points0, points1)[0]
