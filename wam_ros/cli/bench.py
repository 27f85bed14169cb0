"""`wam bench`: speed beside other matchers and SLAM systems, in one run."""

import argparse
import json
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from wam_ros.cli import bench_system
from wam_ros.cli.options import image_size, positive_float, positive_int
from wam_ros.cli.progress import progress
from wam_ros.core import native
from wam_ros.core.errors import WamError
from wam_ros.evaluation import contenders, speed
from wam_ros.evaluation.tables import markdown_table
from wam_ros.model.devices import choose_device

_SIZES = [(320, 240), (640, 480), (832, 832), (1600, 1200)]
_PAPER_GFLOP = 147  # of a 640×480 pair
_SLOW, _MOST_SLOW_PIXELS = ("loftr", "eloftr"), 832 * 832  # they store the whole similarity matrix
Figures = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    names = [*contenders.OWN, *contenders.PEERS]
    add("--matchers", nargs="+", choices=names, metavar="NAME", help=f"of {', '.join(names)} (default: all)")
    add("--sizes", nargs="+", type=image_size, metavar="WxH", help="default: four, 320x240 to 1600x1200")
    add("--pairs", type=Path, metavar="LIST", help="real pairs for the step beside SIFT (default: generated)")
    add("--sets", nargs="+", metavar="SET", help="take only these sets from the list")
    add("--weights", default="small", help="for the rows named small")
    add("--device", default="auto", help="auto (default), cpu or cuda")
    add("--threads", type=positive_int, default=2, help="CPU threads (default: 2)")
    add("--seconds", type=positive_float, default=2.0, help="to repeat each row for (default: 2)")
    add("--json", action="store_true", help="print the figures as JSON")
    bench_system.add_arguments(parser)


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, so that no row inherits another's memory or threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def run(args: argparse.Namespace) -> int:
    if args.recording or args.orbslam3 or args.spectacular or bench_system.has_cases(args):
        return bench_system.run(args)
    machine, names = (
        speed.Machine(choose_device(args.device), args.threads),
        args.matchers or contenders.available(),
    )
    if missing := [name for name in names if name not in contenders.available()]:
        raise WamError(f"{missing[0]} needs {contenders.PEERS[missing[0]]}: install the 'bench' extra")
    if args.pairs and not (pairs := speed.listed_pairs(args.pairs, args.sets)):
        raise WamError(f"{args.pairs}: no pairs in the sets {', '.join(args.sets)}")
    on_gpu = machine.device.type == "cuda"
    figures: Figures = {
        "device": torch.cuda.get_device_name(machine.device) if on_gpu else "cpu",
        "instructions": native.instructions(),
        "threads": args.threads,
        "product_gflops": _apart(speed.product_gflops, machine),
        "rows": [],
    }
    if "small" in names and "sift" in names:
        pairs = pairs if args.pairs else [speed.generated_pair((640, 480), seed) for seed in range(4)]
        figures["step_beside_sift"] = _apart(speed.step_beside_sift, machine, args.weights, pairs)
    images = {size: speed.generated_pair(size) for size in args.sizes or _SIZES}
    cases = [(name, size) for size in images for name in names]
    if not args.sizes:
        cases = [(name, (w, h)) for name, (w, h) in cases if name not in _SLOW or w * h <= _MOST_SLOW_PIXELS]
    for name, size in progress(cases, "timing", "row"):
        try:
            row = _apart(speed.measure, machine, name, args.weights, images[size], args.seconds)
        except (RuntimeError, MemoryError, ImportError) as error:  # one matcher should not cost the table
            row = {"error": str(error).splitlines()[0]}
        figures["rows"].append({"matcher": name, "size": "{}x{}".format(*size), **row})
    print(json.dumps(figures, indent=1) if args.json else _text(figures))
    return 0


def _text(figures: Figures) -> str:
    rows, gflops = [row for row in figures["rows"] if "error" not in row], figures["product_gflops"]

    def cells(row: Figures) -> list[str]:
        times = ("{median:.1f} ± {iqr:.1f}".format(**row[name]) for name in ("pair_ms", "step_ms"))
        memory = f"{row['peak_mb']:.0f}" + (f" + {row['peak_gpu_mb']:.0f} GPU" if row["peak_gpu_mb"] else "")
        return [row["size"], row["matcher"], *times, str(row["matches"]), memory]

    parts = [
        "{device}, {threads} threads, {instructions}; matrix product: {product_gflops:.0f} GFLOPS".format(
            **figures
        ),
        markdown_table(
            ["size", "matcher", "pair, ms", "step, ms", "matches", "peak MB"], [*map(cells, rows)]
        ),
        "Times are medians ± the interquartile range. All weights but small's are random.",
    ]
    if staged := [row for row in rows if row["stages_ms"]]:
        stages = list(dict.fromkeys(stage for row in staged for stage in row["stages_ms"]))
        lines = [
            [r["size"], r["matcher"], *(f"{r['stages_ms'].get(s, 0):.1f}" for s in stages)] for r in staged
        ]
        parts.append(markdown_table(["size", "a pair's ms", *stages], lines))
    if step := figures.get("step_beside_sift"):
        parts.append(
            "640x480 keyframe step on {pairs} pairs: SIFT {sift_ms:.1f} ms\n"
            "default Matcher: {default_ms:.1f} ms, ratio {default_ratio:.2f}, "
            "and {default_processor_ratio:.2f} in processor time\n"
            "as in the front end: {small_ms:.1f} ms, ratio {ratio:.2f}, "
            "and {processor_ratio:.2f} in processor time".format(**step)
        )
    for row in figures["rows"]:
        if "error" in row:
            parts.append("{matcher} failed at {size}: {error}".format(**row))
        elif (row["matcher"], row["size"]) == ("paper", "640x480"):
            ratio = row["pair_ms"]["median"] / (1000 * _PAPER_GFLOP / gflops)
            parts.append(f"paper's 640x480 pair: {ratio:.2f} × the product's time for {_PAPER_GFLOP} GFLOP")
    return "\n\n".join(parts)
