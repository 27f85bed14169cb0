"""Turns the matches of a keyframe pair into the keyframes' features and the window's observations."""

import numpy as np

from wam_ros.core.table import rows_of
from wam_ros.estimator.tables import Landmarks, Observations
from wam_ros.estimator.window import SlidingWindow
from wam_ros.geometry.reprojection import InverseDepths
from wam_ros.mapping.keyframe import Features
from wam_ros.mapping.pairs import Pair


def observe_pair(window: SlidingWindow, pair: Pair, depths0: InverseDepths, scale: float) -> None:
    """`depths0` are first estimates, in keyframe 0, whose unit is `scale` times the window's."""
    old, new = pair.keyframe0, pair.keyframe1
    wanted = (pair.rows.landmark >= 0) & (rows_of(pair.rows.landmark, new.features.landmark) < 0)
    rows, depths0, unknown = pair.rows[wanted], depths0[wanted], InverseDepths.unknown(int(wanted.sum()))
    old.features = old.features.extended(Features.of(rows.landmark, rows.points0, unknown, 1))
    before = old.features[rows_of(rows.landmark, old.features.landmark)]
    new.features = new.features.extended(Features.of(rows.landmark, rows.points1, unknown, before.views + 1))

    # A landmark that the window lacks is hosted in keyframe 0. If an earlier window had it, its pixels
    # are spent, and the depth that they gave is its prior. A measured depth serves instead, if there is
    # one: such a prior knows nothing of the depths' offset, and would hold it where it began.
    absent, typical = rows_of(rows.landmark, window.landmarks.id) < 0, old.typical_inverse_depth
    solved = (before.views > 1) & (before.sharp | (before.sigma < 0.3 * typical))
    solved &= ~np.isfinite(rows.depth0)
    guess = np.where(depths0.sigma < typical, depths0.value, typical)
    mean = np.where(solved, before.inverse_depth, guess) / scale
    sigma = np.where(solved, before.sigma, np.maximum(guess, typical)) / scale
    window.add_landmarks(
        Landmarks(rows.landmark, np.full(len(rows), old.id), rows.rays0, mean, mean, sigma)[absent]
    )
    in_old = Observations(
        rows.landmark,
        np.full(len(rows), old.id),
        rows.rays0,
        1 / (rows.depth0 * scale),
        np.ones(len(rows)),
        old.frame.depth_slopes(rows.points0) / scale,
    )
    window.observe(in_old[absent & ~solved & np.isfinite(rows.depth0)])

    # A landmark is handed from keyframe to keyframe, and each step from its host adds an error.
    steps = np.ones(len(rows))
    seen, counts = np.unique(
        window.observations.landmark[window.observations.camera != old.id], return_counts=True
    )
    steps[~absent] += np.append(counts, 0)[rows_of(rows.landmark[~absent], seen)]
    window.observe(
        Observations(
            rows.landmark,
            np.full(len(rows), new.id),
            rows.rays1,
            1 / rows.depth1,
            rows.weight * steps**-0.5,
            new.frame.depth_slopes(rows.points1),
        )
    )
