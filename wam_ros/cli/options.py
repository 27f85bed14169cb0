"""Arguments, and types of them, that several commands share."""

import argparse
import math
import re


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def non_negative_int(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def positive_float(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")


def image_size(text: str) -> tuple[int, int]:
    sides = re.fullmatch(r"(\d{2,4})[xX×](\d{2,4})", text)
    if not sides or not all(64 <= int(side) <= 4096 for side in sides.groups()):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a size such as 640x480, with sides from 64 to 4096"
        )
    return int(sides[1]), int(sides[2])


def add_network_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--weights", default="small", help="small (default), outdoor or a file")
    add("--device", default="auto", help="auto (default), cpu or cuda")
    add(
        "--runtime",
        choices=["auto", "torch", "onnx"],
        default="auto",
        help="what runs the network; auto (default) is torch, but for small on a CPU",
    )
