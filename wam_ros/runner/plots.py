"""A run's trajectory, map and errors, drawn."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wam_ros.core.errors import WamError
from wam_ros.core.grid_config import GridConfig
from wam_ros.dense.occupancy import FREE, OCCUPIED, occupancy_grid
from wam_ros.exports.scans import scans_of
from wam_ros.geometry.rigid import transform
from wam_ros.io.trajectories import Trajectory, nearest_stamps
from wam_ros.runner.report import Report

if TYPE_CHECKING:
    from wam_ros.backend.backend import Backend

_TRUTH, _FINAL, _ODOMETRY, _LOOP = "#444444", "#1f6fd0", "#c9a0dc", "#e67e00"
_REJECTED = "#b42318"
_UNKNOWN_GREY = 0.85
_GRID_KEYFRAMES, _DRAWN_POINTS = 200, 30_000


def trajectory_figure(report: Report) -> Figure:
    """From above, in the frame of the ground truth where there is one."""
    errors, odometry_errors = report.final_errors, report.odometry_errors
    final = errors.alignment.apply(report.maps[0]) if errors else report.maps[0]
    odometry = odometry_errors.alignment.apply(report.odometry) if odometry_errors else report.odometry
    across, along = _ground_axes(errors.truth if errors else final)
    figure = Figure((7, 5.5), layout="constrained")
    axes = figure.subplots()

    def draw(points: np.ndarray, *form: str, **style: object) -> None:
        axes.plot(points[:, across], points[:, along], *form, **style)  # type: ignore[arg-type]

    if errors:
        truth = max(errors.truth, (odometry_errors or errors).truth, key=len)
        draw(truth.positions, "--", color=_TRUTH, linewidth=1.2, label="ground truth")
    draw(odometry.positions, color=_ODOMETRY, linewidth=1, label="odometry")
    draw(final.positions, color=_FINAL, linewidth=1.5, label="final")
    if len(rejected := _loop_lines(report, final, accepted=False)):
        draw(rejected, color=_REJECTED, linewidth=0.5, alpha=0.4, zorder=1, label="rejected")
    if len(loops := _loop_lines(report, final, accepted=True)):
        draw(loops, ".-", color=_LOOP, linewidth=0.8, markersize=4, label="loops")
    draw(final.positions[:1], "o", color=_FINAL, label="start")
    unit = "m" if errors or report.figures["mode"] != "mono" else "the map's units"
    axes.set(xlabel=f"{'xyz'[across]} ({unit})", ylabel=f"{'xyz'[along]} ({unit})")
    axes.set_aspect("equal", "datalim")
    axes.grid(alpha=0.25)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1.0), ncol=6, frameon=False, columnspacing=0.8)
    return figure


def map_figure(backend: "Backend", config: GridConfig) -> Figure | None:
    """The first part from above: its occupancy grid, or without depth its points. None if it is empty."""
    if not (keys := next(iter(backend.maps()), [])):
        return None
    sampled = keys[:: -(-len(keys) // _GRID_KEYFRAMES)]
    try:
        grid = occupancy_grid(scans_of(backend, sampled, config.max_range_m), config)
    except WamError:  # a grid that is too large must not cost the report
        grid = None
    cameras = Trajectory.from_poses((0, backend.pose(key)) for key in keys)
    figure = Figure((7, 5.5), layout="constrained")
    axes, positions = figure.subplots(), cameras.positions
    if grid and grid.floor.seen:
        across, along, positions = 0, 1, transform(grid.floor.floor_from_map, positions)
        draw_grid(axes, grid.cells, grid.origin_m, grid.resolution_m)
    else:
        (across, along), (points, colours) = _ground_axes(cameras), backend.point_cloud(_DRAWN_POINTS, keys)
        if len(points):  # the farthest would leave the rest a speck
            distances = np.linalg.norm(points - np.median(positions, axis=0), axis=1)
            near = distances <= np.quantile(distances, 0.95)
            x, y = points[near][:, [across, along]].T
            axes.scatter(x, y, s=2, c=colours[near] / 320, linewidths=0, rasterized=True)
    axes.plot(positions[:, across], positions[:, along], ".", color=_FINAL, markersize=4, label="keyframes")
    if (twins := np.isin(keys, backend.look_alikes())).any():
        x, y = positions[twins][:, [across, along]].T
        axes.plot(x, y, "o", color=_REJECTED, markersize=6, fillstyle="none", label="with a look-alike")
    unit = "m" if backend.in_metres(keys[0]) else "the map's units"
    axes.set(xlabel=f"{'xyz'[across]} ({unit})", ylabel=f"{'xyz'[along]} ({unit})")
    axes.set_aspect("equal", "datalim")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1.0), ncol=2, frameon=False)
    return figure


def draw_grid(axes: Axes, cells: np.ndarray, origin_m: np.ndarray, resolution_m: float) -> None:
    """Black is occupied, white free, and grey unknown."""
    (left, bottom), (height, width) = origin_m, np.multiply(cells.shape, resolution_m)
    grey = np.select([cells == OCCUPIED, cells == FREE], [0.0, 1.0], _UNKNOWN_GREY)
    extent = left, left + width, bottom, bottom + height
    axes.imshow(grey, "gray", vmin=0, vmax=1, origin="lower", extent=extent)
    axes.set_facecolor(str(_UNKNOWN_GREY))


def error_figure(report: Report) -> Figure | None:
    if report.final_errors is None:
        return None
    figure = Figure((7, 5.5), layout="constrained")
    position, rotation = figure.subplots(2, sharex=True)
    start_ns = min(np.concatenate([report.maps[0].stamps_ns, report.odometry.stamps_ns]))
    for errors, colour, label in (
        (report.odometry_errors, _ODOMETRY, "odometry"),
        (report.final_errors, _FINAL, "final"),
    ):
        if errors:
            seconds = (errors.estimate.stamps_ns - start_ns) / 1e9
            position.plot(seconds, errors.position_errors, color=colour, label=label)
            rotation.plot(seconds, errors.rotation_errors_deg, color=colour)
    position.set(ylabel="position error (m)", ylim=(0, None))
    rotation.set(ylabel="rotation error (°)", ylim=(0, None), xlabel="time (s)")
    position.legend(loc="lower center", bbox_to_anchor=(0.5, 1.0), ncol=2, frameon=False)
    position.grid(alpha=0.25)
    rotation.grid(alpha=0.25)
    return figure


def _ground_axes(path: Trajectory) -> tuple[int, int]:
    """The two world axes that span the ground, ordered so that the view from above is not mirrored."""
    if not len(path):
        return 0, 1
    up, extent = -path.poses[:, :3, 1].mean(axis=0), np.ptp(path.positions, axis=0)
    vertical = int(np.argmax(np.abs(up)))
    if extent[vertical] > 2 * extent.min() and extent[vertical] > 0.5 * extent.max():  # it looks down or up
        vertical = int(np.argmin(extent))
        up = -path.poses[:, :3, 2].mean(axis=0)
    first, second = (vertical + 1) % 3, (vertical + 2) % 3
    return (first, second) if up[vertical] >= 0 else (second, first)


def _loop_lines(report: Report, path: Trajectory, *, accepted: bool) -> np.ndarray:
    """The two ends of each such loop, and then a NaN, which lifts the pen."""
    stamps = [loop["stamps_ns"] for loop in report.figures["loops"] if loop["accepted"] is accepted]
    if not stamps or not len(path):
        return np.zeros((0, 3))
    path, wanted = path.in_time_order(), np.array(stamps)
    nearest = nearest_stamps(path.stamps_ns, wanted)
    ends = path.positions[nearest[(path.stamps_ns[nearest] == wanted).all(axis=1)]]
    return np.concatenate([ends, np.full((len(ends), 1, 3), np.nan)], axis=1).reshape(-1, 3)
