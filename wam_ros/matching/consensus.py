"""Joins several looks at one pair. True matches recur from look to look, and chance ones mostly do not."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wam_ros.matching.rough import Rough

# In the pixels of the first look.
_REACH_PX = 14.0  # between two matches, over both images
_TOLERANCE_PX = 3.0
_BLEND_SIGMA_PX = 5.0
_SPACING_PX = 6.0
_MOST_MATCHES = 1500


def consensus(looks: Sequence[Rough]) -> Rough:
    """The matches that another look confirms, each moved to the mean of those that confirm it."""
    from scipy.spatial import cKDTree

    pooled, owner = Rough.joined(looks), np.repeat(np.arange(len(looks)), [len(look) for look in looks])
    near = cKDTree(pooled.points.reshape(-1, 4)).query_pairs(_REACH_PX, output_type="ndarray")
    near = near[owner[near[:, 0]] != owner[near[:, 1]]]
    own, other = np.concatenate([near, near[:, ::-1]]).T
    apart = pooled.points[other] - pooled.points[own]
    miss = apart[:, 1] - np.einsum("nij,nj->ni", pooled.affines[own], apart[:, 0])
    zoom = np.sqrt(np.maximum(1, np.abs(np.linalg.det(pooled.affines))))
    agree = np.hypot(*miss.T) < _TOLERANCE_PX * zoom[own]
    own, other, apart, miss = own[agree], other[agree], apart[agree], miss[agree]

    weight = pooled.confidence[other] * np.exp(-np.square(apart[:, 0]).sum(1) / (2 * _BLEND_SIGMA_PX**2))
    total, points = pooled.confidence + np.bincount(own, weight, len(pooled)), pooled.points.copy()
    for axis in (0, 1):
        points[:, 1, axis] += np.bincount(own, weight * miss[:, axis], len(pooled)) / total

    votes = np.zeros((len(pooled), len(looks)))
    np.maximum.at(votes, (own, owner[other]), pooled.confidence[other])
    order = np.argsort(-votes.sum(1) - pooled.confidence, kind="stable")
    order = order[votes[order].any(1)]
    first_in_cell = np.unique(np.rint(points[order, 0] / _SPACING_PX) @ (1, 1 << 16), return_index=True)[1]
    return replace(pooled, points=points)[order[np.sort(first_in_cell)[:_MOST_MATCHES]]]
