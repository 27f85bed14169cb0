"""Recordings kept as image files: the TUM, ICL-NUIM, EuRoC and KITTI layouts, and plain folders."""

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path

import numpy as np
from natsort import natsorted

from wam_ros.core.calibration import Calibration
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.events import Notice
from wam_ros.core.frame import Frame
from wam_ros.core.input_config import InputConfig
from wam_ros.geometry import rigid
from wam_ros.io.bit_depth import BitDepth
from wam_ros.io.calibration_fields import camera_matrix
from wam_ros.io.calibration_files import configured_cameras, read_cameras
from wam_ros.io.camera_info import CameraInfo, stereo_extrinsics
from wam_ros.io.depth import depth_in_metres
from wam_ros.io.euroc_sensors import euroc_imu, euroc_rig
from wam_ros.io.faults import naming
from wam_ros.io.images import IMAGE_SUFFIXES, as_mask, read_pixels
from wam_ros.io.rig_files import RigCamera
from wam_ros.io.sample_order import interleaved, lead_for
from wam_ros.io.source import Item, Source, SourceOptions, choose_mode
from wam_ros.io.text import read_lines, read_rows
from wam_ros.io.trajectories import SECOND_NS, Trajectory, parse_stamp_ns, read_trajectory

DEFAULT_RATE_HZ = 30.0
# The TUM RGB-D sequences come without calibration; these are the values on the benchmark's site.
_FREIBURG = {
    "freiburg1": (517.3, 516.5, 318.6, 255.3, 0.2624, -0.9531, -0.0054, 0.0026, 1.1633),
    "freiburg2": (520.9, 521.0, 325.1, 249.7, 0.2312, -0.7849, -0.0033, -0.0001, 0.9172),
    "freiburg3": (535.4, 539.2, 320.1, 247.6),
}
# ICL-NUIM publishes fy as -480: its y axis points up, in the camera and in the ground truth.
_ICL_NUIM, _ICL_NUIM_TRUTH = (481.2, 480.0, 319.5, 239.5), "*.gt.freiburg"
_FLIP_Y = np.diag([1.0, -1, 1, 1])
_ASSOCIATIONS = ("associations.txt", "associate.txt", "association.txt", "associated.txt")
_MARKERS = ("rgb.txt", *_ASSOCIATIONS, "mav0", "cam0/data.csv", "image_0", "image_2", "image_00", "image_02")
# Read at TUM's 5000 a metre, millimetres put a room's median depth below this, and below a Kinect's range.
_NEAR_MEDIAN_M = 0.6

Stream = list[tuple[int, Path]]  # stamps and files


@dataclass(frozen=True)
class _Layout:
    kind: str
    images: Stream
    partners: dict[str, Stream] = field(default_factory=dict)  # by the mode that they allow
    left: CameraInfo | None = None
    right: CameraInfo | None = None
    depth_unit_m: float = 0.0
    frame_id: str = "camera"
    first_from_camera: np.ndarray | None = None


def is_data_set(path: Path) -> bool:
    return any((path / name).exists() for name in _MARKERS)


def open_folder(path: Path, settings: Config, options: SourceOptions) -> Source:
    root, config = path / "mav0" if (path / "mav0").is_dir() else path, settings.input
    left, right = configured_cameras(config)
    others: list[_Layout] = []
    if any((root / name).exists() for name in ("rgb.txt", *_ASSOCIATIONS)):
        layout = _tum(root, left)
    elif (root / "cam0/data.csv").exists():
        rig = euroc_rig(root, settings, options.mode)[: config.cameras or None]
        layout, *others = [_euroc_camera(root, camera) for camera in rig] or [_euroc(root, left, right)]
    elif (root / "image_0").is_dir() or (root / "image_2").is_dir():
        layout = _kitti(root, left, right)
    elif (root / "image_00").is_dir() or (root / "image_02").is_dir():
        layout = _kitti_raw(root, left, right)
    else:
        layout = _plain(root, left, options.rate_hz)
    if not layout.images:
        raise WamError(f"{path}: no images, and not a bag or a TUM, EuRoC or KITTI folder")
    mode = choose_mode(options.mode, [mode for mode, files in layout.partners.items() if files], path)
    if mode == "stereo" and layout.left and _left_from_right(layout, config) is None:
        raise WamError(
            f"{path}: no right camera with a baseline is calibrated: pass --right-calibration, or --mode mono"
        )
    images = layout.images[options.start : options.stop]
    truth = _ground_truth(root, layout, options.ground_truth)
    masks = _masks(options.mask_folder, images) if options.mask_folder else {}
    imu, samples, notices = (
        euroc_imu(root, settings, images[0][0], images[-1][0]) if options.imu and images else (None, [], [])
    )

    def read() -> Iterator[Item]:
        yield from notices
        items = _read(layout, others, images, masks, mode, config)
        yield from interleaved(items, samples, lead_for(imu.time_offset_s if imu else 0.0))

    source = Source(path, layout.kind, mode, len(images), read, layout.left is not None, truth)
    return replace(source, imu=imu, masks=bool(masks), cameras=1 + len(others))


def _tum(root: Path, left: CameraInfo | None) -> _Layout:
    left = left or _camera_beside(root)
    for name, (fx, fy, cx, cy, *distortion) in _FREIBURG.items():
        if left is None and name in root.resolve().name:
            left = CameraInfo((640, 480), camera_matrix(fx, fy, cx, cy), distortion=tuple(distortion))
    if left is None and any(root.glob(_ICL_NUIM_TRUTH)):
        left = CameraInfo((640, 480), camera_matrix(*_ICL_NUIM))
    colour, depth = (
        _listed(file, root, SECOND_NS) if file.exists() else []
        for file in (root / "rgb.txt", root / "depth.txt")
    )
    both = next(filter(Path.exists, (root / name for name in _ASSOCIATIONS)), None)
    if both and not (colour and depth):
        colour, depth = _associated(both, root)
    return _Layout("tum", colour, {"rgbd": depth}, left, None, 1 / 5000)


def _associated(file: Path, root: Path) -> tuple[Stream, Stream]:
    """Colour and depth, from lines of two stamps and two files in either order."""
    first, second = (_listed(file, root, SECOND_NS, column) for column in (0, 2))
    is_depth_first = first and "depth" in str(first[0][1].relative_to(root)).lower()
    return (second, first) if is_depth_first else (first, second)


def _euroc(root: Path, left: CameraInfo | None, right: CameraInfo | None) -> _Layout:
    def camera(name: str) -> CameraInfo | None:
        file = root / name / "sensor.yaml"
        return read_cameras(file)[0] if file.exists() else None

    def images(name: str) -> Stream:
        file = root / name / "data.csv"
        return _listed(file, root / name / "data", 1) if file.exists() else []

    cameras = (left, right) if left else (camera("cam0"), right or camera("cam1"))
    return _Layout("euroc", images("cam0"), {"stereo": images("cam1")}, *cameras)


def _euroc_camera(root: Path, camera: RigCamera) -> _Layout:
    images = {role: _listed(root / n / "data.csv", root / n / "data", 1) for role, n in camera.topics.items()}
    layout = _Layout(
        "euroc", images["image"], {"stereo": images.get("right/image", [])}, camera.left, camera.right
    )
    return replace(layout, frame_id=camera.topics["image"], first_from_camera=camera.first_from_camera)


def _kitti(root: Path, left: CameraInfo | None, right: CameraInfo | None) -> _Layout:
    first = 0 if (root / "image_0").is_dir() else 2
    stamps = _kitti_stamps(root)

    def images(number: int) -> Stream:
        """A file's name is its line in times.txt, so a missing file shifts nothing."""
        files = _image_files(root / f"image_{number}")
        if stray := [file for file in files if not file.stem.isdecimal() or int(file.stem) >= len(stamps)]:
            raise WamError(
                f"{stray[0]}: its name is not the number of one of the {len(stamps)} lines of times.txt"
            )
        return [(stamps[int(file.stem)], file) for file in files]

    if left is None:
        left, listed_right = [*read_cameras(root / "calib.txt")[first:], None, None][:2]
        right = right or listed_right
    return _Layout("kitti", images(first), {"stereo": images(first + 1)}, left, right)


def _kitti_raw(root: Path, left: CameraInfo | None, right: CameraInfo | None) -> _Layout:
    first = 0 if (root / "image_00").is_dir() else 2

    def images(number: int) -> Stream:
        """A file's name is its line in timestamps.txt."""
        folder = root / f"image_0{number}"
        files = _image_files(folder / "data")
        stamps = [_date_ns(*line) for line in read_lines(folder / "timestamps.txt")] if files else []
        if stray := [file for file in files if not file.stem.isdecimal() or int(file.stem) >= len(stamps)]:
            raise WamError(f"{stray[0]}: its name is not the number of a line of timestamps.txt")
        return [(stamps[int(file.stem)], file) for file in files]

    if left is None:
        if root.resolve().name.endswith("_extract"):
            raise WamError(f"{root}: this KITTI raw drive is not rectified: use its _sync version")
        places = [folder / "calib_cam_to_cam.txt" for folder in (root, root.resolve().parent)]
        cameras = read_cameras(next(filter(Path.exists, places), places[-1]))
        left, listed_right = [*cameras[first:], None, None][:2]
        right = right or listed_right
    return _Layout("kitti_raw", images(first), {"stereo": images(first + 1)}, left, right)


def _date_ns(where: str, line: str) -> int:
    """The file names no time zone, so it is taken as UTC."""
    try:
        return int(np.datetime64(line.strip(), "ns").astype(np.int64))
    except ValueError as error:
        raise WamError(f"{where}: expected a time such as 2011-09-26 13:02:25.964389445") from error


def _kitti_stamps(root: Path) -> list[int]:
    rows = read_rows(root / "times.txt")
    if wide := next((row for row in rows if len(row.fields) > 1), None):
        raise WamError(f"{wide.where}: expected one time in seconds, with a decimal point")
    return [parse_stamp_ns(row) for row in rows]


def _plain(root: Path, left: CameraInfo | None, rate_hz: float | None) -> _Layout:
    """Names that are stamps, in seconds with a point or in nanoseconds, are used unless a rate is given."""
    files = _image_files(root)
    if rate_hz is None and all(
        re.fullmatch(r"\d{1,9}\.\d+|1\d{9}\.\d+|1\d{18}", file.stem) for file in files
    ):
        stamps = [round(Decimal(file.stem) * (SECOND_NS if "." in file.stem else 1)) for file in files]
    else:
        stamps = [round(index * SECOND_NS / (rate_hz or DEFAULT_RATE_HZ)) for index in range(len(files))]
    return _Layout("images", sorted(zip(stamps, files, strict=True)), left=left or _camera_beside(root))


def _ground_truth(root: Path, layout: _Layout, given: str | None) -> Trajectory | None:
    usual = {
        "euroc": [root / "state_groundtruth_estimate0/data.csv"],
        "kitti": [root / "poses.txt", root.resolve().parent.parent / "poses" / f"{root.resolve().name}.txt"],
    }.get(layout.kind, [root / "groundtruth.txt", *root.glob(_ICL_NUIM_TRUTH)])
    file = Path(given) if given else next(filter(Path.exists, usual), None)
    if file is None:
        return None
    truth = read_trajectory(file).in_time_order()
    if layout.kind == "euroc" and file.suffix == ".csv":  # poses of the body
        sensor = root / "cam0/sensor.yaml"
        body_from_camera = read_cameras(sensor)[0].rig_from_camera if sensor.exists() else None
        return None if body_from_camera is None else replace(truth, poses=truth.poses @ body_from_camera)
    if file.match(_ICL_NUIM_TRUTH):
        return replace(truth, poses=_FLIP_Y @ truth.poses @ _FLIP_Y)
    if truth.stamped:
        return truth
    if layout.kind == "kitti" and layout.left:  # poses of camera 0, one for each line of times.txt
        offset = rigid.make_pose(np.eye(3), layout.left.rectified_position())
        return Trajectory.from_poses(zip(_kitti_stamps(root), truth.poses @ offset, strict=False))
    if len(truth) != len(layout.images):
        raise WamError(f"{file}: {len(truth)} poses without stamps, for {len(layout.images)} images")
    return Trajectory.from_poses(zip((stamp for stamp, _ in layout.images), truth.poses, strict=True))


def _read(
    layout: _Layout,
    others: list[_Layout],
    images: Stream,
    masks: dict[str, Path],
    mode: str,
    config: InputConfig,
) -> Iterator[Frame | Notice]:
    bit_depths, is_first = {each.frame_id: BitDepth() for each in (layout, *others)}, True

    def load(camera: _Layout, stamp: int, file: Path | None = None) -> Frame | Notice:
        """That file, or else the camera's image nearest to the stamp, with its depth or right image."""
        files = [file] if file else []
        for stream in filter(None, (None if file else camera.images, camera.partners.get(mode))):
            partner_stamp, partner = _nearest(stream, stamp)
            if (skew_ms := abs(partner_stamp - stamp) / 1e6) > config.max_skew_ms:
                problem = f"the nearest partner, {partner}, is {skew_ms:.1f} ms away; see input.max_skew_ms"
                return Notice("unpaired", f"{file or stamp}: {problem}")
            files.append(partner)
        try:
            if not files:
                raise WamError(f"{camera.frame_id}: it lists no images")
            frame = _frame(camera, config, mode, stamp, (files[0], files[-1]), bit_depths[camera.frame_id])
            if file and file.stem in masks:
                return replace(frame, mask=as_mask(read_pixels(masks[file.stem]), config.invert_masks))
            return frame if file else replace(frame, first_from_camera=camera.first_from_camera)
        except WamError as error:
            return Notice("unusable", str(error))

    for stamp, file in images:
        if isinstance(frame := load(layout, stamp, file), Notice):
            yield frame
            continue
        if is_first:
            yield from _doubts(layout, config, frame)
        is_first, rest = False, [load(other, stamp) for other in others]
        yield from (item for item in rest if isinstance(item, Notice))
        yield replace(frame, others=tuple(item for item in rest if isinstance(item, Frame)))


def _nearest(stream: Stream, stamp: int) -> tuple[int, Path]:
    after = bisect.bisect_left(stream, stamp, key=lambda entry: entry[0])
    return min(stream[max(after - 1, 0) : after + 1], key=lambda entry: abs(entry[0] - stamp))


def _doubts(layout: _Layout, config: InputConfig, frame: Frame) -> Iterator[Notice]:
    for camera, image in ((layout.left, frame.image), (layout.right, frame.right)):
        if camera and image is not None and (doubt := camera.doubt(image.shape, config.rectified)):
            yield Notice("implausible", doubt)
    if frame.depth_m is not None and frame.depth_m.any() and not config.depth_unit_m:
        median_m = float(np.median(frame.depth_m[frame.depth_m > 0]))
        if median_m < _NEAR_MEDIAN_M:
            yield Notice(
                "depth_unit",
                f"at the TUM layout's 5000 units a metre, the median depth is only {median_m:.2f} m: "
                "set input.depth_unit_m to 0.001 if the files are in millimetres, or else to 0.0002",
            )


def _frame(
    layout: _Layout, config: InputConfig, mode: str, stamp: int, files: tuple[Path, Path], bit_depth: BitDepth
) -> Frame:
    def view(file: Path, camera: CameraInfo | None) -> tuple[np.ndarray, Calibration | None]:
        pixels = read_pixels(file)
        with naming(file):
            return bit_depth.to_uint8(pixels), camera.calibration(
                pixels.shape, config.rectified
            ) if camera else None

    frame = Frame(stamp, *view(files[0], layout.left), layout.frame_id)
    if mode == "rgbd":
        pixels = read_pixels(files[1])
        with naming(files[1]):
            unit_m = config.depth_unit_m or (layout.depth_unit_m if pixels.dtype.kind != "f" else 0.0)
            return replace(frame, depth_m=depth_in_metres(pixels, unit_m))
    if mode == "stereo":
        right, calibration = view(files[1], layout.right)
        pose = _left_from_right(layout, config)
        return replace(frame, right=right, right_calibration=calibration, left_from_right=pose)
    return frame


def _masks(folder: Path, images: Stream) -> dict[str, Path]:
    """By the image's name without its suffix. COLMAP keeps that suffix and adds another."""
    masks = {file.stem: file for file in _image_files(folder)}
    found = {file.stem: mask for _, file in images if (mask := masks.get(file.stem) or masks.get(file.name))}
    if images and not found:
        raise WamError(f"{folder}: no mask is named as an image is, such as {images[0][1].stem}.png")
    return found


def _left_from_right(layout: _Layout, config: InputConfig) -> np.ndarray | None:
    return (
        stereo_extrinsics(layout.left, layout.right, config.rectified)
        if layout.left and layout.right
        else None
    )


def _listed(file: Path, folder: Path, unit_ns: int, column: int = 0) -> Stream:
    stream = []
    for row in (replace(row, fields=row.fields[column:]) for row in read_rows(file)):
        if len(row.fields) < 2 or Path(row.fields[1]).suffix.lower() not in IMAGE_SUFFIXES:
            raise WamError(
                f"{row.where}: expected a stamp and an image file, not {' '.join(row.fields)[:80]!r}"
            )
        stream.append((parse_stamp_ns(row, unit_ns), folder / row.fields[1].replace("\\", "/")))
    if 2 * len({stamp for stamp, _ in stream}) < len(stream):
        raise WamError(f"{file}: most of its stamps repeat, as when a spreadsheet has rounded them")
    return sorted(stream)


def _image_files(folder: Path) -> list[Path]:
    files = [file for file in folder.glob("*") if file.suffix.lower() in IMAGE_SUFFIXES]
    return natsorted(
        (file for file in files if not file.name.startswith(".")), key=lambda file: file.name.lower()
    )


def _camera_beside(root: Path) -> CameraInfo | None:
    return read_cameras(root / "camera.yaml")[0] if (root / "camera.yaml").exists() else None
