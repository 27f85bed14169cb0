"""The drive trial in one picture: where the robot went on its grid, and how well it knew that."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from wam_ros.core.outputs import writing
from wam_ros.geometry.rigid import invert, transform
from wam_ros.runner.plots import draw_grid
from wam_ros.scenes.paths import BASE_HEIGHT_M
from wam_ros.trials.errands import Errands

_MARKS = {
    "person": ("P", "tab:purple", "a person crosses"),
    "covered": ("s", "black", "the lens is covered"),
    "light": ("*", "goldenrod", "the light changes"),
    "carried": ("^", "tab:brown", "the robot is carried"),
}


def draw_drive(
    path: Path,
    grid: Any,
    world_from_map: np.ndarray,
    track: np.ndarray,
    errands: Errands,
    rows: list[dict[str, Any]],
) -> None:
    """A row of `track` is the time, the true x and y, the error of the pose on /tf, and 1 if localised."""

    def in_map(places: Any) -> np.ndarray:
        raised = np.pad(np.reshape(places, (-1, 2)), ((0, 0), (0, 1)), constant_values=BASE_HEIGHT_M)
        return transform(invert(world_from_map), raised)[:, :2].T

    figure = Figure(figsize=(16, 7), layout="constrained")
    axes = figure.subplot_mosaic([["map", "goals"], ["map", "error"]], width_ratios=(1.3, 1))
    top, info, localised = axes["map"], grid.info, track[:, 4] > 0
    corner = np.array([info.origin.position.x, info.origin.position.y])
    draw_grid(top, np.reshape(grid.data, (info.height, info.width)), corner, info.resolution)
    top.plot(*np.where(localised, in_map(track[:, 1:3]), np.nan), linewidth=1, label="the true path")
    top.plot(*in_map(track[~localised, 1:3]), ".", color="tab:red", markersize=3, label="without a pose")
    top.plot(*in_map(errands.goals), "o", color="tab:green", label="goals")
    for number, place in enumerate(in_map(errands.goals).T, 1):
        top.annotate(str(number), place, xytext=(4, 4), textcoords="offset points", color="darkgreen")
    for name, (marker, colour, label) in _MARKS.items():
        events = [event for event in errands.events if event.name == name]
        top.plot(*in_map([event.place for event in events]), marker, color=colour, markersize=8, label=label)
        axes["error"].plot(
            [event.time_s for event in events], [0] * len(events), marker, color=colour, clip_on=False
        )
    top.set(
        xlabel="x in the map (m)", ylabel="y in the map (m)", title=f"Collisions: {errands.drive.collisions}"
    )
    figure.legend(
        loc="outside lower center" if hasattr(figure, "get_layout_engine") else "lower center", ncol=7
    )

    colours = ["tab:green" if row["arrived"] else "tab:red" for row in rows]
    axes["goals"].bar([str(row["goal"]) for row in rows], [row["error_m"] for row in rows], color=colours)
    axes["goals"].set(xlabel="goal", ylabel="m", title="The true distance from each goal")
    axes["error"].plot(track[:, 0], np.where(localised, track[:, 3], np.nan), linewidth=1)
    axes["error"].set(
        xlabel="time (s)", ylabel="m", ylim=(0, None), title="The error of the pose on /tf, while localised"
    )
    with writing(path) as partial:
        figure.savefig(partial, dpi=100)
