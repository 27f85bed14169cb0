"""One offline run, from a recording to the files in a folder."""

import importlib
import itertools
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.events import Notice
from wam_ros.core.frame import Frame
from wam_ros.core.outputs import Failures, naming_output
from wam_ros.core.staging import staging_folder
from wam_ros.exports.colmap.frames import USUAL_IMAGES, export_frames
from wam_ros.exports.files import check_export_name, export_map, export_trajectory
from wam_ros.exports.geodetic import geodetic_csv, geojson
from wam_ros.formats.map_writer import map_target
from wam_ros.frontend.configured_matcher import configured_matcher
from wam_ros.geometry.self_calibration import LensEstimate
from wam_ros.io.calibration.estimated import KALIBR_FILE, kalibr_text
from wam_ros.io.source import Source
from wam_ros.io.trajectories import write_tum
from wam_ros.matching.interface import PairMatcher
from wam_ros.runner.gnss_report import gnss_figures
from wam_ros.runner.late_camera import right_lag
from wam_ros.runner.map_view import view_data
from wam_ros.runner.recorder import Recorder
from wam_ros.runner.replay import Replay
from wam_ros.runner.report import Report, make_report
from wam_ros.runner.rerun_window import load_rerun
from wam_ros.runner.result_folder import BAG, ResultFolder
from wam_ros.runner.samples import sample_matches
from wam_ros.runner.unknown_lens import LENS_FILE, bends_path, describe_lens, find_lens, write_calibration
from wam_ros.runner.viewer import Viewer
from wam_ros.sensors.stereo_lag import lag_notice

_log = logging.getLogger(__name__)

EXPORTS = {
    "kitti": "trajectory.kitti",
    "g2o": "graph.g2o",
    "ply": "cloud.ply",
    "grid": "grid.yaml",
    "colmap": "colmap/",
    "rerun": "view.rrd",
}
_FROM_MAP = {"g2o", "ply", "grid"}


@dataclass(frozen=True)
class RunOptions:
    worker_delay: int = 0  # frames
    backend: bool = True
    mcap: bool = False
    exports: tuple[str, ...] = ()  # keys of EXPORTS
    watch: Callable[[Iterable[Any]], Iterable[Any]] = iter  # wraps the frames, as a progress bar does
    interrupted: Callable[[], bool] = bool  # asked before each frame; the frames so far are still written
    inputs: tuple[str | Path | None, ...] = ()  # files that were read for it, besides those of its settings
    export_images: int = USUAL_IMAGES  # in a COLMAP model
    view: bool = False  # in a window of Rerun


def run_slam(
    source: Source,
    config: Config,
    out: Path,
    options: RunOptions | None = None,
    matcher: PairMatcher | None = None,
) -> dict[str, Any]:
    """Writes the run's files into `out`, and returns the content of report.json.

    An earlier run's files there are replaced only when this one has a result. Whatever fails after the first
    frame, all that can still be written is written before the error is raised.
    """
    options, config = options or RunOptions(), replace(config, mode=source.mode)
    with Failures() as failures, ExitStack() as stack:
        folder = ResultFolder(
            out, [source.path, *options.inputs, *_files_of(config)], config.map.save, failures
        )
        _check(source, config, out, options)
        lens = None
        if not source.calibrated and not options.mcap:
            _log.info("no calibration: estimating the lens from the first frames")
            frames = itertools.takewhile(lambda _: not options.interrupted(), source.frames())
            lens = find_lens(frames, matcher or configured_matcher(config.matcher, live=False))
        started, attempt = time.perf_counter(), stack.enter_context(ExitStack())
        replay_with = partial(_replayed, source, config, out, options, matcher, attempt, failures)
        replay, recorder, staging = replay_with(lens)
        cut_short = options.interrupted() or bool(failures.errors)
        for correction in (partial(_other_lens, lens), _other_depth_gain):
            if not cut_short and (found := correction(replay)):
                reason, gain = found
                _log.info("%s: tracking again", reason)
                replay.withdraw_map()
                attempt.close()
                replay, recorder, staging = replay_with(replay.lens, gain)
                cut_short = options.interrupted() or bool(failures.errors)
        if replay.lens:
            replay.hear(Notice("estimated_lens", _lens_line(replay.lens), "calibration"))
        if replay.viewer:
            replay.viewer.close()
        staged_bag = staging / BAG
        if refusal := replay.refusal:
            replay.withdraw_map()
            raise WamError(f"{source.path}: {source.describe(refusal)}")
        recorded = False
        if recorder:
            with failures.kept(), naming_output(out / BAG):
                recorder.close()
                recorded = True
            if not recorded:
                shutil.rmtree(staged_bag)  # which may be what has filled the disk
        report = make_report(replay, time.perf_counter() - started, cut_short)
        if not any(report.maps) and not (options.mcap and report.figures["keyframes"]):
            if failures.errors:
                raise failures.errors[0]
            raise WamError(f"{source.path}: {_why_nothing(replay)}")
        if gnss := gnss_figures(replay):
            report.figures["gnss"] = gnss
        if config.map.save:
            with failures.kept():
                replay.save_map(config.map.save)
        write_page = _write(folder, replay, report, options)
        if "rerun" in options.exports:
            folder.write(EXPORTS["rerun"], (staging / EXPORTS["rerun"]).replace)
        if recorded:
            folder.add_bag(staged_bag)
        if "colmap" in options.exports:
            folder.add(partial(_export_colmap, folder, replay, report, options, write_page))
        folder.remove_earlier_run()
    if config.map.localise_only and not report.maps[0] and not options.interrupted():
        raise WamError(
            f"{source.path}: no frame was localised in {config.map.load}; see {out / 'report.html'}"
        )
    return report.figures


def _other_lens(used: LensEstimate | None, replay: Replay) -> tuple[str, float] | None:
    """Why to track again, and with which gain of the depths."""
    if not (used and replay.lens and bends_path(used.calibration, replay.lens)):
        return None
    found, stated = replay.lens.calibration.fx, used.calibration.fx
    return f"the map shows a focal length of {found:.0f} px, not {stated:.0f}", 1.0


def _other_depth_gain(replay: Replay) -> tuple[str, float] | None:
    if (gain := replay.frontend.depth_gain) == 1:
        return None
    return f"the accelerometer shows the depths to be {gain:.3g} times the true ones", gain


def _replayed(
    source: Source,
    config: Config,
    out: Path,
    options: RunOptions,
    matcher: PairMatcher | None,
    stack: ExitStack,
    failures: Failures,
    lens: LensEstimate | None,
    depth_gain: float = 1.0,
) -> tuple[Replay, Recorder | None, Path]:
    """One pass over the recording. Also gives the hidden folder in which its bag and its view are written."""
    system = dict(matcher=matcher, backend=options.backend, worker_delay=options.worker_delay)
    stated = config.input.right_lag
    lag = right_lag(source.frames(), config) if source.mode == "stereo" else stated
    replay = stack.enter_context(Replay(source, config.with_values({"input.right_lag": lag}), **system))
    if lag != stated:
        replay.hear(lag_notice(lag, is_mended=True))
    replay.frontend.depth_gain = depth_gain
    if lens:
        replay.use_lens(lens)
    with naming_output(out):
        out.mkdir(parents=True, exist_ok=True)
        staging = stack.enter_context(staging_folder(out))
        recorder = Recorder(staging / BAG, config.ros) if options.mcap else None
    if (file := staging / EXPORTS["rerun"] if "rerun" in options.exports else None) or options.view:
        viewer = Viewer(live=options.view, file=file, cloud_range_m=config.grid.max_range_m)
        replay.viewer = stack.enter_context(closing(viewer))
    with failures.kept():
        frames = itertools.takewhile(lambda _: not options.interrupted(), options.watch(replay.frames()))
        replay.feed(frames, recorder)
    with failures.kept():
        replay.finish()
    return replay, recorder, staging


def _files_of(config: Config) -> list[str]:
    """Any setting that is text may name a file."""
    return [
        value
        for value in config.values().values()
        if isinstance(value, str) and os.path.isfile(os.path.expanduser(value))
    ]


def _check(source: Source, config: Config, out: Path, options: RunOptions) -> None:
    """Refuses now what would otherwise fail after the whole recording."""
    if not source.calibrated and not options.mcap and (source.mode == "stereo" or source.cameras > 1):
        raise WamError(
            f"{source.path}: no calibration, and only one camera's is estimated: pass --calibration FILE "
            "(or --mcap to record the correspondences alone)"
        )
    if source.kind == "images" and out.resolve() == source.path.resolve():
        raise WamError(
            f"{out}: trajectory.png would become a frame of this image folder; choose another --out"
        )
    if not options.backend and (
        config.map.save or config.map.load or _FROM_MAP.intersection(options.exports)
    ):
        raise WamError("maps, g2o, PLY and grids come from the back end: leave out --no-backend")
    if not options.backend and source.gnss and source.gnss.is_named:
        raise WamError("GNSS fixes are used by the back end: leave out --no-backend")
    try:
        if options.backend:
            importlib.import_module("wam_ros.backend.backend")
    except WamError as error:
        raise WamError(f"{error}; or pass --no-backend for odometry alone") from error
    if "grid" in options.exports and source.mode == "mono":
        raise WamError("an occupancy grid needs an RGB-D or stereo camera")
    for name in {"kitti", *_FROM_MAP}.intersection(options.exports):
        check_export_name(out / EXPORTS[name])
    if options.view or "rerun" in options.exports:
        load_rerun()
    for given in filter(None, [source.path, *options.inputs, *_files_of(config), config.map.save]):
        model = (out / EXPORTS["colmap"]).resolve()
        if "colmap" in options.exports and Path(given).expanduser().resolve().is_relative_to(model):
            raise WamError(f"{given}: the COLMAP model would replace it; choose another --out")
    if config.map.save and map_target(config.map.save) == out.resolve():
        raise WamError(f"{config.map.save}: a map is saved as a file, and this is a folder")


def _why_nothing(replay: Replay) -> str:
    count = len(replay.stamps_ns)
    outcome = f"none of its {count} frames could be posed" if count else "no usable frame"
    commonest = replay.notice_counts.most_common(1)
    return f"{outcome}: {replay.notices[commonest[0][0]]}" if commonest else outcome


def _write(folder: ResultFolder, replay: Replay, report: Report, options: RunOptions) -> Callable[[], None]:
    """The most needed come first, in case the disk is nearly full. Gives what writes the page anew."""
    # Not above, since Matplotlib would delay the first pose by most of a second.
    from wam_ros.runner.html_report import render_html
    from wam_ros.runner.plots import map_figure, trajectory_figure

    # Left in, map.save would make a later run with this file overwrite the map.
    settings, backend = replay.config.with_values({"map.save": ""}).to_yaml(), replay.backend
    paths = {"trajectory.tum": report.maps[0], "odometry.tum": report.odometry}
    paths |= {f"segments/{number}.tum": path for number, path in enumerate(report.maps[1:], 1)}
    for name, path in paths.items():
        folder.write(name, partial(write_tum, trajectory=path))
    if parts := replay.geodetic_paths():
        folder.write_text("geodetic.csv", lambda: geodetic_csv(parts))
        folder.write_text("trajectory.geojson", lambda: geojson(parts))
    folder.write_text("report.json", lambda: json.dumps(report.figures, indent=1) + "\n")
    folder.write_text("config.yaml", lambda: settings)
    if lens := replay.lens:
        folder.write(LENS_FILE, lambda file: write_calibration(file, lens.calibration))
    if (found := replay.frontend.calibration) and (camera := replay.frontend.lens):
        folder.write_text(KALIBR_FILE, lambda: kalibr_text(found, camera))
    for name in options.exports:
        if name == "kitti":
            folder.add(partial(export_trajectory, report.maps[0], folder.path / EXPORTS[name]))
        elif backend is not None and name in _FROM_MAP:
            folder.add(partial(export_map, backend, folder.path / EXPORTS[name], replay.config.grid))
    figure = cache(lambda: trajectory_figure(report))
    folder.write("trajectory.png", lambda file: figure().savefig(file, dpi=130))

    @cache
    def pictures() -> tuple[Any, ...]:
        plan = None if backend is None else map_figure(backend, replay.config.grid)
        view = view_data(
            report.maps[0], backend, replay.keys_along(report.maps[0]), replay.config.grid.max_range_m
        )
        return plan, view, sample_matches(replay)

    def write_page() -> None:
        folder.write_text("report.html", lambda: render_html(report, settings, figure(), *pictures()))

    write_page()
    return write_page


def _lens_line(lens: LensEstimate) -> str:
    return f"{describe_lens(lens)}; it is in {LENS_FILE}"


def _export_colmap(
    folder: ResultFolder, replay: Replay, report: Report, options: RunOptions, write_page: Callable[[], None]
) -> list[Path]:
    """It comes last, since it takes longest, and then adds its figures and its lens to what is written."""
    _log.info("matching and adjusting the frames for COLMAP")

    def named() -> Iterable[tuple[str, Frame]]:
        return ((name, replay.restamped(own)) for name, own in options.watch(replay.source.named_frames()))

    done = export_frames(
        named, report.maps, folder.path / EXPORTS["colmap"], options.export_images, replay.lens
    )
    report.figures["colmap"] = done.figures
    if (lens := done.lens) and lens is not replay.lens:
        _log.info("%s", line := _lens_line(lens))
        report.figures["estimated_lens"] = asdict(lens)
        for warning in report.figures["warnings"]:
            if warning["message"] == replay.notices["estimated_lens"]:
                warning["message"] = line
        folder.write(LENS_FILE, lambda file: write_calibration(file, lens.calibration))
        write_page()
    folder.write_text("report.json", lambda: json.dumps(report.figures, indent=1) + "\n")
    return []
