"""A folder of image files as a recording."""

import bisect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.events import Notice
from wam_ros.core.frame import Frame
from wam_ros.core.input_config import InputConfig
from wam_ros.io.calibration.camera_info import CameraInfo, stereo_extrinsics
from wam_ros.io.datasets.euroc_sensors import euroc_imu, with_tum_vi_files
from wam_ros.io.datasets.layout import Layout, Stream, image_files
from wam_ros.io.datasets.layouts import find_layouts, ground_truth
from wam_ros.io.faults import naming
from wam_ros.io.gnss import read_exif, read_oxts
from wam_ros.io.images.bit_depth import BitDepth
from wam_ros.io.images.depth import depth_in_metres, through_lens
from wam_ros.io.images.depth_units import check_tum_unit
from wam_ros.io.images.files import as_mask, deferred_image, read_pixels
from wam_ros.io.sample_order import interleaved, lead_for
from wam_ros.io.source import Item, Source, SourceOptions, choose_mode

_BATCH_BYTES = 8 << 20  # of images, without their depths
_UNIT_SAMPLES = 9  # depth images that judge the unit


def open_folder(path: Path, settings: Config, options: SourceOptions) -> Source:
    root = path / "mav0" if (path / "mav0").is_dir() else path
    settings = with_tum_vi_files(root, settings)
    config = settings.input
    layout, *others = find_layouts(root, settings, options)
    if not layout.images:
        raise WamError(f"{path}: {_instead_of_images(path)}")
    mode = choose_mode(options.mode, [mode for mode, files in layout.partners.items() if files], path)
    if mode == "stereo" and layout.left and _left_from_right(layout, config) is None:
        raise WamError(
            f"{path}: no right camera with a baseline is calibrated: pass --right-calibration, or --mode mono"
        )
    is_unit_stated = config.depth_unit_m or (layout.left and layout.left.depth_unit_m)
    if mode == "rgbd" and layout.kind == "tum" and not is_unit_stated:
        with naming(path):
            check_tum_unit(_depth_samples(layout.partners["rgbd"]), layout.depth_unit_m)
    images = layout.images[options.start : options.stop]
    truth = ground_truth(root, layout, settings, options)
    masks = _masks(options.mask_folder, images) if options.mask_folder else {}
    imu, samples, notices = (
        euroc_imu(root, settings, images[0][0], images[-1][0]) if options.imu and images else (None, [], [])
    )

    def read() -> Iterator[Item]:
        yield from notices
        if layout.unlisted and not options.mode:
            yield Notice("unused:depth", f"{layout.unlisted} is not used: list its images in depth.txt")
        items = _read(layout, others, images, masks, mode, config, defer_right=options.defer_right)
        yield from interleaved(_in_batches(items), samples, lead_for(imu.time_offset_s if imu else 0.0))

    source = Source(path, layout.kind, mode, len(images), read, layout.left is not None, truth)
    gnss = None
    if options.gnss == "":
        has_oxts = (root / "oxts/data").is_dir() and layout.kind == "kitti_raw"
        gnss = read_oxts(root / "oxts") if has_oxts else read_exif(images)
    return replace(source, imu=imu, masks=bool(masks), cameras=1 + len(others), gnss=gnss, files=dict(images))


def _instead_of_images(path: Path) -> str:
    problem = "no images, and not a bag or a data set's folder"
    if scan := next(path.glob("*.sens"), None):
        return f"{scan.name} is packed: export its color, depth, intrinsic and pose with ScanNet's SensReader"
    inside = sorted(own.name + "/" * own.is_dir() for own in path.iterdir() if not own.name.startswith("."))
    if not inside:
        return problem
    return f"{problem}; pass one of the things in it, if it is a recording: {', '.join(inside[:8])}"


def _read(
    layout: Layout,
    others: list[Layout],
    images: Stream,
    masks: dict[str, Path],
    mode: str,
    config: InputConfig,
    *,
    defer_right: bool,
) -> Iterator[Frame | Notice]:
    bit_depths = {each.frame_id: BitDepth() for each in (layout, *others)}
    unchecked = {each.frame_id for each in (layout, *others)}

    def load(camera: Layout, stamp: int, file: Path | None = None) -> Frame | Notice:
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
            frame = _frame(
                camera, config, mode, stamp, (files[0], files[-1]), bit_depths[camera.frame_id], defer_right
            )
            if file and file.stem in masks:
                frame = replace(frame, mask=as_mask(read_pixels(masks[file.stem]), config.invert_masks))
        except WamError as error:
            return Notice("unusable", str(error))
        if camera.frame_id in unchecked:  # no later frame would fare better, so this ends the reading
            unchecked.remove(camera.frame_id)
            for lens, image in ((camera.left, frame.image), (camera.right, frame.right)):
                if lens and image is not None:
                    lens.checked(image.shape, config)
        return frame if file else replace(frame, first_from_camera=camera.first_from_camera)

    for stamp, file in images:
        if isinstance(frame := load(layout, stamp, file), Notice):
            yield frame
            continue
        rest = [load(other, stamp) for other in others]
        yield from (item for item in rest if isinstance(item, Notice))
        yield replace(frame, others=tuple(item for item in rest if isinstance(item, Frame)))


def _in_batches(items: Iterator[Frame | Notice]) -> Iterator[Frame | Notice]:
    """Decoding and tracking drive each other out of the processor's cache, so each does several in a row."""
    batch, size = [], 0
    try:
        for item in items:
            batch.append(item)
            size += item.image.nbytes * (1 + len(item.others)) if isinstance(item, Frame) else _BATCH_BYTES
            if size >= _BATCH_BYTES:
                yield from batch
                batch, size = [], 0
    except WamError:  # the frames before it are sound
        yield from batch
        raise
    yield from batch


def _nearest(stream: Stream, stamp: int) -> tuple[int, Path]:
    after = bisect.bisect_left(stream, stamp, key=lambda entry: entry[0])
    return min(stream[max(after - 1, 0) : after + 1], key=lambda entry: abs(entry[0] - stamp))


def _depth_samples(stream: Stream) -> Iterator[np.ndarray]:
    for _, file in stream[:: -(-len(stream) // _UNIT_SAMPLES)]:
        with suppress(WamError):  # it is told when its frame is read
            if (pixels := read_pixels(file)).ndim == 2 and pixels.itemsize > 1:
                yield pixels


def _frame(
    layout: Layout,
    config: InputConfig,
    mode: str,
    stamp: int,
    files: tuple[Path, Path],
    bit_depth: BitDepth,
    defer_right: bool,
) -> Frame:
    def calibration(camera: CameraInfo | None, shape: tuple[int, ...]) -> Calibration | None:
        return camera.calibration(shape, config.rectified) if camera else None

    left = read_pixels(files[0])
    with naming(files[0]):
        frame = Frame(stamp, bit_depth.to_uint8(left), calibration(layout.left, left.shape), layout.frame_id)
    if mode == "rgbd":
        pixels = read_pixels(files[1])
        with naming(files[1]):
            unit_m = config.depth_unit_m or (layout.depth_unit_m if pixels.dtype.kind != "f" else 0.0)
            depth_m = depth_in_metres(pixels, unit_m)
        if layout.depth_matrix is not None and frame.calibration:
            depth_m = through_lens(depth_m, layout.depth_matrix, frame.calibration)
        return replace(frame, depth_m=depth_m)
    if mode == "stereo":
        # Deeper pixels are reduced by what the stream has shown so far, and so in their turn.
        right = deferred_image(files[1]) if defer_right and left.dtype == np.uint8 else read_pixels(files[1])
        with naming(files[1]):
            right = bit_depth.to_uint8(right) if isinstance(right, np.ndarray) else right
            lens = calibration(layout.right, right.shape)
        return replace(
            frame, right=right, right_calibration=lens, left_from_right=_left_from_right(layout, config)
        )
    return frame


def _masks(folder: Path, images: Stream) -> dict[str, Path]:
    """By the image's name without its suffix. COLMAP keeps that suffix and adds another."""
    masks = {file.stem: file for file in image_files(folder)}
    found = {file.stem: mask for _, file in images if (mask := masks.get(file.stem) or masks.get(file.name))}
    if images and not found:
        raise WamError(f"{folder}: no mask is named as an image is, such as {images[0][1].stem}.png")
    return found


def _left_from_right(layout: Layout, config: InputConfig) -> np.ndarray | None:
    return (
        stereo_extrinsics(layout.left, layout.right, config.rectified)
        if layout.left and layout.right
        else None
    )
