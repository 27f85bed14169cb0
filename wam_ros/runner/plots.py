"""A run's trajectory and errors, drawn."""

import numpy as np
from matplotlib.figure import Figure

from wam_ros.io.trajectories import Trajectory, nearest_stamps
from wam_ros.runner.report import Report

_TRUTH, _FINAL, _ODOMETRY, _LOOP = "#444444", "#1f6fd0", "#c9a0dc", "#e67e00"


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
    if len(loops := _loop_lines(report, final)):
        draw(loops, ".-", color=_LOOP, linewidth=0.8, markersize=4, label="loops")
    draw(final.positions[:1], "o", color=_FINAL, label="start")
    unit = "m" if errors or report.figures["mode"] != "mono" else "the map's units"
    axes.set(xlabel=f"{'xyz'[across]} ({unit})", ylabel=f"{'xyz'[along]} ({unit})")
    axes.set_aspect("equal", "datalim")
    axes.grid(alpha=0.25)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1.0), ncol=5, frameon=False, columnspacing=1.2)
    return figure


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


def _loop_lines(report: Report, path: Trajectory) -> np.ndarray:
    """The two ends of each accepted loop, and then a NaN, which lifts the pen."""
    stamps = [loop["stamps_ns"] for loop in report.figures["loops"] if loop["accepted"]]
    if not stamps or not len(path):
        return np.zeros((0, 3))
    path, wanted = path.in_time_order(), np.array(stamps)
    nearest = nearest_stamps(path.stamps_ns, wanted)
    ends = path.positions[nearest[(path.stamps_ns[nearest] == wanted).all(axis=1)]]
    return np.concatenate([ends, np.full((len(ends), 1, 3), np.nan)], axis=1).reshape(-1, 3)
