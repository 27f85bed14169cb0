"""`wam match`: two images in; a picture, the matches and perhaps a pose out."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from wam_ros.cli.options import add_network_arguments, positive_int
from wam_ros.core.errors import WamError
from wam_ros.core.events import Scale
from wam_ros.core.outputs import Failures, check_inputs, writing
from wam_ros.geometry import rigid
from wam_ros.geometry.two_view import PoseEstimate, estimate_pose
from wam_ros.io.calibration.files import read_calibration
from wam_ros.io.images.files import check_image_name, read_image, write_image
from wam_ros.io.images.match_picture import draw_matches
from wam_ros.matching import create_matcher
from wam_ros.matching.interface import MIN_EVIDENCE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs=2, type=Path, metavar="IMAGE", help="the two image files")
    add("--out", type=Path, default=Path("matches.png"), metavar="FILE", help="default: matches.png")
    add("--calibration", metavar="FILE", help="the camera's; the pose is then estimated")
    add("--calibration1", metavar="FILE", help="the second image's, if another camera took it")
    add("--matcher", choices=["wam", "sift", "orb"], default="wam", help="default: wam")
    add_network_arguments(parser)
    add("--size", type=positive_int, help="the longer side that the network sees (default: the weights')")
    add("--no-polish", action="store_true", help="skip the sub-pixel alignment after the network")
    add("--quick", action="store_true", help="match as the SLAM front end does: no search on a hard pair")
    add(
        "--min-evidence",
        type=float,
        default=MIN_EVIDENCE,
        help=f"below it a hard pair counts as unrelated; 0 never refuses one (default: {MIN_EVIDENCE:g})",
    )
    add("--anchors", type=Path, metavar="FILE", help="also draw the cells' assignments to the anchors")
    add("--receptive-field", type=Path, metavar="FILE", help="also draw what the first image's middle sees")
    add("--json", action="store_true", help="print the matches and the pose as JSON")


def run(args: argparse.Namespace) -> int:
    _check(args)
    image0, image1 = map(read_image, args.images)
    files = (args.calibration, args.calibration1 or args.calibration) if args.calibration else ()
    lenses = [
        read_calibration(file, image.shape) for file, image in zip(files, (image0, image1), strict=False)
    ]
    for file, lens, path, image in zip(files, lenses, args.images, (image0, image1), strict=False):
        if lens.size != image.shape[1::-1]:
            raise WamError(
                f"{file} describes {lens.width}×{lens.height} images, "
                f"but {path} is {image.shape[1]}×{image.shape[0]}"
            )
    matcher = create_matcher(
        args.matcher,
        args.weights,
        args.device,
        args.size or "auto",
        not args.no_polish,
        thorough=not args.quick,
        min_evidence=args.min_evidence,
        runtime=args.runtime,
    )
    matches = matcher(image0, image1)
    pose = estimate_pose(matches.points0, matches.points1, lenses[0], lenses[1]) if lenses else None
    inliers = pose.inliers if pose else None
    with Failures() as failures:
        with failures.kept():
            _save(args.out, draw_matches(image0, image1, matches.points0, matches.points1, inliers))
        if args.anchors or args.receptive_field:
            _draw_insides(args, image0, image1, failures)
    if args.json:
        numbers = {name: getattr(matches, name) for name in ("points0", "points1", "confidence")}
        arrays = {name: values.astype(float).round(3).tolist() for name, values in numbers.items()}
        arrays["sharp"] = None if matches.sharp is None else matches.sharp.tolist()
        print(json.dumps({**matcher.describe(), "matches": len(matches), "pose": _figures(pose), **arrays}))
    else:
        print(f"{len(matches)} matches: {args.out}", *([_sentence(pose)] if lenses else []), sep="\n")
    return 0


def _check(args: argparse.Namespace) -> None:
    if args.calibration1 and not args.calibration:
        raise WamError("--calibration1 needs --calibration for the first image")
    if (args.anchors or args.receptive_field) and args.matcher != "wam":
        raise WamError(f"--anchors and --receptive-field show the inside of WAM, not of {args.matcher}")
    inputs = *args.images, args.calibration, args.calibration1, args.weights
    check_inputs((args.out, args.anchors, args.receptive_field), inputs)


def _save(path: Path, picture: np.ndarray) -> None:
    check_image_name(path)
    with writing(path) as partial:
        write_image(partial, picture)


def _draw_insides(
    args: argparse.Namespace, image0: np.ndarray, image1: np.ndarray, failures: Failures
) -> None:
    from wam_ros.matching import insight
    from wam_ros.model.weight_files import load_weights
    from wam_ros.model.weight_sources import locate_weights

    weights, none = load_weights(locate_weights(args.weights)), np.zeros((0, 2))
    if args.anchors:
        left, right = (insight.draw_anchors(weights, image, args.size) for image in (image0, image1))
        with failures.kept():
            _save(args.anchors, draw_matches(left, right, none, none))
    if args.receptive_field:
        left, right = insight.draw_receptive_field(weights, (image0, image1), args.size)
        _save(args.receptive_field, draw_matches(left, right, none, none))


def _figures(pose: PoseEstimate | None) -> dict[str, Any] | None:
    if pose is None:
        return None
    return {
        "camera0_from_camera1": pose.camera0_from_camera1.tolist(),
        "covariance": pose.covariance.tolist(),
        "scale": pose.scale.name.lower(),
        "model": pose.model,
        "inliers": np.flatnonzero(pose.inliers).tolist(),
    }


def _sentence(pose: PoseEstimate | None) -> str:
    if pose is None:
        return "no reliable pose: too few of the matches agree on one"
    turn = (
        f"{pose.inlier_count} inliers; the camera turned by {rigid.angle_deg(pose.camera0_from_camera1):.2f}°"
    )
    if pose.scale == Scale.ROTATION_ONLY:
        return f"{turn}, with too little parallax to tell a translation"
    x, y, z = pose.camera0_from_camera1[:3, 3]
    return f"{turn} and moved along ({x:.3f}, {y:.3f}, {z:.3f}): x right, y down, z forward"
