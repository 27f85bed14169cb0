"""The height of the ground under each keyframe, which follows ramps, lifts and the map's own drift."""

from dataclasses import dataclass

import numpy as np

SAME_HEIGHT_M = 0.1  # the noise of depth and poses, between neighbouring keyframes
STEEPEST = 0.35  # the rise of a ramp for each metre; stairs begin near 0.5
FURNITURE_HIGH_M = 1.8  # a surface that is higher over a floor is another floor
_FURNITURE_LONG_M = 3.0  # a surface that the camera stays over for longer is ground
_UNDERFOOT_M = 0.3  # the radius of the ground that counts as under a camera
_NEIGHBOUR_M = 2.5  # keyframes are rarely further apart
_VISIT_M = 8.0  # of the path: a depth camera's range, and a turn
_NEIGHBOURS = 24
_MIN_POINTS = 3
_MIN_VIEW_POINTS = 20  # for one view to show a surface; a view has 1,200
_FLAT = 0.03  # the slope of a floor in a map that has drifted; ramps begin at 0.05


@dataclass(frozen=True, eq=False)
class Ground:
    feet: np.ndarray  # (N, 3): the ground under each camera
    known: np.ndarray  # (N,) bool: it was seen. Otherwise it is that of the nearest keyframe where it was.
    between: np.ndarray  # (N,) bool: the camera is on something that carries it between floors


def find_ground(cameras: np.ndarray, treads: list[np.ndarray]) -> Ground:
    """`cameras` is (N, 3) in the order of their making, and `treads` each one's points that face up.

    z is up, and 0 on the lowest floor.
    """
    feet = np.column_stack([cameras[:, :2], _underfoot(cameras, treads)])
    known = np.abs(feet[:, 2]) < SAME_HEIGHT_M
    for members in groups(np.flatnonzero(np.isfinite(feet[:, 2])), _links(cameras, feet)):
        known[members] = (
            known[members].any() or np.hypot(*np.ptp(feet[members, :2], axis=0)) > _FURNITURE_LONG_M
        )
    if not known.any():  # as for a camera that never looks where it is going
        feet[:, 2], known = 0.0, _shown(treads, np.zeros(len(feet)))
    if not known.any():
        return Ground(feet, known, known)
    # Either the camera has risen over the same ground, or a lift has taken both to where the view shows it.
    level, carried = _guesses(cameras, feet, known)
    lifted = ~known & _shown(treads, carried) & ~_shown(treads, level)
    feet[lifted, 2] = carried[lifted]
    upstairs = lifted & (np.abs(carried - level) > FURNITURE_HIGH_M)
    known |= upstairs & is_flat(np.where(upstairs[:, None], feet, np.nan))
    feet[~known, 2] = _guesses(cameras, feet, known)[0][~known]
    return Ground(feet, known, lifted & ~known)


def is_flat(feet: np.ndarray) -> np.ndarray:
    """Which of the (N, 3) have others at their own height, a metre or more away. NaN rows do not count."""
    first, second = neighbours(feet).T
    way_m, rise_m = np.hypot(*(feet[first] - feet[second])[:, :2].T), np.abs(feet[first, 2] - feet[second, 2])
    level = (way_m > 1.0) & (rise_m < _FLAT * way_m)
    return np.isin(np.arange(len(feet)), first[level])


def neighbours(points: np.ndarray) -> np.ndarray:
    """(M, 2) pairs of rows that are near each other, in both orders. NaN rows have none.

    Where a camera lingers there are too many, so a row takes some from all distances.
    """
    from scipy.spatial import cKDTree

    rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    if not len(rows):
        return np.zeros((0, 2), int)
    tree, pairs = cKDTree(points[rows]), []
    for row in rows:
        near = rows[tree.query_ball_point(points[row], _NEIGHBOUR_M, return_sorted=True)]
        near = near[:: -(-len(near) // _NEIGHBOURS)]
        pairs.append(np.column_stack([np.full(len(near), row), near]))
    return np.concatenate([*pairs, *(pair[:, ::-1] for pair in pairs)])


def groups(rows: np.ndarray, links: np.ndarray) -> list[np.ndarray]:
    """`rows`, split into those that the (M, 2) links join."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    if not len(rows):
        return []
    graph = coo_matrix((np.ones(len(links)), tuple(links.T)), (rows.max() + 1,) * 2)
    labels = connected_components(graph, directed=False)[1][rows]
    return [rows[labels == label] for label in np.unique(labels)]


def _underfoot(cameras: np.ndarray, treads: list[np.ndarray]) -> np.ndarray:
    """The height of the surface right under each camera, or NaN.

    The view that was made soonest before or after tells it. Another visit's may have drifted.
    """
    from scipy.spatial import cKDTree

    points, heights = np.concatenate(treads), np.full(len(cameras), np.nan)
    views = np.repeat(np.arange(len(cameras)), list(map(len, treads)))
    tree = cKDTree(points[:, :2], balanced_tree=False)
    along_m = np.append(0, np.cumsum(np.linalg.norm(np.diff(cameras, axis=0), axis=1)))
    for row, camera in enumerate(cameras):
        near = np.array(tree.query_ball_point(camera[:2], _UNDERFOOT_M), int)
        same_floor = np.abs(cameras[views[near], 2] - camera[2]) < FURNITURE_HIGH_M
        same_visit = np.abs(along_m[views[near]] - along_m[row]) < _VISIT_M
        near = near[same_floor & same_visit & (points[near, 2] < camera[2])]
        seers, counts = np.unique(views[near], return_counts=True)
        if len(seers := seers[counts >= _MIN_POINTS]):
            z = points[near[views[near] == seers[np.argmin(np.abs(seers - row))]], 2]
            heights[row] = np.median(z[z > z.max() - 2 * SAME_HEIGHT_M])
    return heights


def _links(cameras: np.ndarray, feet: np.ndarray) -> np.ndarray:
    """The pairs that are over one surface: it is level, or it slopes and the camera rose with it."""
    pairs = neighbours(feet)
    step, lift_m = feet[pairs[:, 0]] - feet[pairs[:, 1]], cameras[pairs[:, 0], 2] - cameras[pairs[:, 1], 2]
    ramp = (np.abs(step[:, 2] - lift_m) < SAME_HEIGHT_M) & (
        np.abs(step[:, 2]) < STEEPEST * np.hypot(*step[:, :2].T)
    )
    return pairs[ramp | (np.abs(step[:, 2]) < SAME_HEIGHT_M)]


def _shown(treads: list[np.ndarray], heights_m: np.ndarray) -> np.ndarray:
    """Whether each view shows a surface at its given height."""
    counts = [
        (np.abs(points[:, 2] - z) < SAME_HEIGHT_M).sum() for points, z in zip(treads, heights_m, strict=True)
    ]
    return np.array(counts) >= _MIN_VIEW_POINTS


def _guesses(cameras: np.ndarray, feet: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the nearest known keyframe: its ground's height, and that height if it rose with the camera."""
    nearest = nearest_keyframe(cameras[known], cameras)
    level = feet[known, 2][nearest]
    return level, level + cameras[:, 2] - cameras[known, 2][nearest]


def nearest_keyframe(cameras: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each place a row of `cameras`. A height counts as the way that it takes on a gentle ramp."""
    from scipy.spatial import cKDTree

    weights = (1.0, 1.0, 10.0)
    return cKDTree(cameras * weights).query(places * weights)[1]
