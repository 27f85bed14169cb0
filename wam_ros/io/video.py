"""A video file as a recording from one camera."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import cv2

from wam_ros.core.errors import WamError
from wam_ros.core.events import Notice
from wam_ros.core.frame import Frame
from wam_ros.core.input_config import InputConfig
from wam_ros.io.calibration_files import configured_cameras
from wam_ros.io.faults import naming
from wam_ros.io.folders import DEFAULT_RATE_HZ
from wam_ros.io.images import check_size
from wam_ros.io.source import Source, SourceOptions, choose_mode
from wam_ros.io.trajectories import SECOND_NS

VIDEO_SUFFIXES = {".avi", ".h264", ".m4v", ".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm"}


def open_video(path: Path, config: InputConfig, options: SourceOptions) -> Source:
    mode, camera = choose_mode(options.mode, [], path), configured_cameras(config)[0]
    probe = _capture(path)
    rate_hz = options.rate_hz or max(probe.get(cv2.CAP_PROP_FPS), 0) or DEFAULT_RATE_HZ
    total = max(int(probe.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
    probe.release()

    def read() -> Iterator[Frame | Notice]:
        capture = _capture(path)
        try:
            for index in itertools.islice(itertools.count(), options.stop):
                found, pixels = capture.read()
                if not found:
                    if index < 0.95 * total:  # containers only estimate their length
                        yield Notice("cut_off", f"{path}: ends after {index} of its {total} frames")
                    return
                if index >= options.start:
                    image = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
                    calibration = camera.calibration(image.shape, config.rectified) if camera else None
                    yield Frame(round(index * SECOND_NS / rate_hz), image, calibration)
        finally:
            capture.release()

    return Source(
        path, "video", mode, len(range(total)[options.start : options.stop]), read, camera is not None
    )


def _capture(path: Path) -> cv2.VideoCapture:
    capture = cv2.VideoCapture(str(path.resolve()))  # an absolute path cannot be taken for a URL or pipeline
    with naming(path):
        if not capture.isOpened():
            raise WamError("OpenCV cannot open this video: it is damaged, or its codec is not installed")
        check_size(int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)))
    return capture
