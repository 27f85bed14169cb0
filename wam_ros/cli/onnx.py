"""`wam onnx`: the network as ONNX graphs."""

import argparse
from pathlib import Path

from wam_ros.cli.options import image_size
from wam_ros.core.errors import WamError
from wam_ros.matching import onnx_files, preparation
from wam_ros.model.weight_files import load_weights
from wam_ros.model.weight_sources import locate_weights


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("out", type=Path, metavar="DIR", help="for the graphs; give it to the matcher as its weights")
    add("--weights", default="small", help="small (default), outdoor or a file")
    add(
        "--size",
        type=image_size,
        metavar="WxH",
        help="fix what the network sees, for TensorRT (default: any size)",
    )


def run(args: argparse.Namespace) -> int:
    low, high = preparation.MIN_SIDE, preparation.MAX_SIDE
    if args.size and any(side % 8 or not low <= side <= high for side in args.size):
        raise WamError("--size {}x{}: ".format(*args.size) + f"expected multiples of 8 from {low} to {high}")
    with onnx_files.needing("onnx"):
        from wam_ros.matching.onnx_export import export_graphs
    graphs = export_graphs(load_weights(locate_weights(args.weights)), args.size)
    onnx_files.write_graphs(graphs, args.out)
    print(f"{graphs.preset} for {'{}x{}'.format(*args.size) if args.size else 'any size'}: {args.out}")
    return 0
