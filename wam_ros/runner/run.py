"""One offline run, from a recording to the files in a folder."""

import importlib
import itertools
import json
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.frame import Frame
from wam_ros.exports.files import check_export_name, export_map, export_trajectory
from wam_ros.formats.map_writer import map_target
from wam_ros.formats.staging import staging_folder
from wam_ros.frontend.configured_matcher import configured_matcher
from wam_ros.io.bag_writer import BagWriter
from wam_ros.io.source import Source
from wam_ros.io.trajectories import write_tum
from wam_ros.matching.interface import PairMatcher
from wam_ros.runner.html_report import render_html
from wam_ros.runner.plots import map_figure, trajectory_figure
from wam_ros.runner.recorder import Recorder
from wam_ros.runner.replay import Replay
from wam_ros.runner.report import Report, make_report
from wam_ros.runner.result_folder import BAG, may_be_written, replace_earlier_run
from wam_ros.runner.samples import sample_matches
from wam_ros.runner.unknown_lens import LENS_FILE, write_calibration

EXPORTS = {"kitti": "trajectory.kitti", "g2o": "graph.g2o", "ply": "cloud.ply", "grid": "grid.yaml"}


@dataclass(frozen=True)
class RunOptions:
    worker_delay: int = 0  # frames
    backend: bool = True
    mcap: bool = False
    exports: tuple[str, ...] = ()  # keys of EXPORTS
    watch: Callable[[Iterable[Frame]], Iterable[Frame]] = iter  # wraps the frames, as a progress bar does
    interrupted: Callable[[], bool] = bool  # asked before each frame; the frames so far are still written


def run_slam(
    source: Source,
    config: Config,
    out: Path,
    options: RunOptions | None = None,
    matcher: PairMatcher | None = None,
) -> dict[str, Any]:
    """Writes the run's files into `out`, and returns the content of report.json.

    An earlier run's files there are replaced only when this one has a result.
    """
    options, config = options or RunOptions(), replace(config, mode=source.mode)
    _check(source, config, out, options)
    with ExitStack() as stack:
        system = dict(matcher=matcher, backend=options.backend, worker_delay=options.worker_delay)
        replay = stack.enter_context(Replay(source, config, **system))
        if not source.calibrated and not options.mcap:
            frames = itertools.takewhile(lambda _: not options.interrupted(), source.frames())
            replay.calibrate(frames, matcher or configured_matcher(config.matcher, live=False))
        out.mkdir(parents=True, exist_ok=True)
        staging = stack.enter_context(staging_folder(out))
        started = time.perf_counter()
        with ExitStack() as recording:
            bag = recording.enter_context(BagWriter(staging / BAG)) if options.mcap else None
            frames = itertools.takewhile(lambda _: not options.interrupted(), options.watch(replay.frames()))
            replay.run(frames, Recorder(bag, config.ros) if bag else None)
        report = make_report(replay, time.perf_counter() - started, options.interrupted())
        if not any(report.maps) and not (options.mcap and report.figures["keyframes"]):
            raise WamError(f"{source.path}: {_why_nothing(replay)}")
        try:  # the map comes first, and a failure of either does not cost the other
            if config.map.save:
                replay.save_map(config.map.save)
        finally:
            _write(staging, replay, report, options)
            replace_earlier_run(out, staging)
    if config.map.localise_only and not report.maps[0] and not options.interrupted():
        raise WamError(
            f"{source.path}: no frame was localised in {config.map.load}; see {out / 'report.html'}"
        )
    return report.figures


def _check(source: Source, config: Config, out: Path, options: RunOptions) -> None:
    """Refuses now what would otherwise fail after the whole recording."""
    if not source.calibrated and not options.mcap and (source.mode == "stereo" or source.cameras > 1):
        raise WamError(
            f"{source.path}: no calibration, and only one camera's is estimated: pass --calibration FILE "
            "(or --mcap to record the correspondences alone)"
        )
    if out.exists() and not out.is_dir():
        raise WamError(f"{out}: --out names a folder, and this is a file")
    if source.kind == "images" and out.resolve() == source.path.resolve():
        raise WamError(
            f"{out}: trajectory.png would become a frame of this image folder; choose another --out"
        )
    if not options.backend and (config.map.save or config.map.load or set(options.exports) - {"kitti"}):
        raise WamError("maps, g2o, PLY and grids come from the back end: leave out --no-backend")
    try:
        if options.backend:
            importlib.import_module("wam_ros.backend.backend")
    except WamError as error:
        raise WamError(f"{error}; or pass --no-backend for odometry alone") from error
    if "grid" in options.exports and source.mode == "mono":
        raise WamError("an occupancy grid needs an RGB-D or stereo camera")
    for name in options.exports:
        check_export_name(out / EXPORTS[name])
    if config.map.save and map_target(config.map.save) == out.resolve():
        raise WamError(f"{config.map.save}: a map is saved as a file, and this is a folder")
    for given in filter(None, (config.map.save, config.map.load, str(source.path))):
        file, folder = map_target(given), out.resolve()
        if file.is_relative_to(folder) and may_be_written(file.relative_to(folder).as_posix()):
            raise WamError(f"{given}: the run's results would replace it; choose another --out")


def _why_nothing(replay: Replay) -> str:
    count = len(replay.stamps_ns)
    outcome = f"none of its {count} frames could be posed" if count else "no usable frame"
    commonest = replay.notice_counts.most_common(1)
    return f"{outcome}: {replay.notices[commonest[0][0]]}" if commonest else outcome


def _write(folder: Path, replay: Replay, report: Report, options: RunOptions) -> None:
    write_tum(folder / "trajectory.tum", report.maps[0])
    write_tum(folder / "odometry.tum", report.odometry)
    if replay.lens:
        write_calibration(folder / LENS_FILE, replay.lens.calibration)
    for number, path in enumerate(report.maps[1:], 1):
        (folder / "segments").mkdir(exist_ok=True)
        write_tum(folder / f"segments/{number}.tum", path)
    for name in options.exports:
        if name == "kitti":
            export_trajectory(report.maps[0], folder / EXPORTS[name])
        elif replay.backend is not None:
            export_map(replay.backend, folder / EXPORTS[name], replay.config.grid)
    # Left in, map.save would make a later run with this file overwrite the map.
    settings, figure = replay.config.with_values({"map.save": ""}).to_yaml(), trajectory_figure(report)
    figure.savefig(folder / "trajectory.png", dpi=130)
    plan = None if replay.backend is None else map_figure(replay.backend, replay.config.grid)
    html = render_html(report, figure, plan, sample_matches(replay), settings)
    (folder / "config.yaml").write_text(settings, "utf-8")
    (folder / "report.json").write_text(json.dumps(report.figures, indent=1) + "\n", "utf-8")
    (folder / "report.html").write_text(html, "utf-8", "replace")
