"""Makes the engine that a matcher's options ask for, and imports only what that one needs."""

import ctypes
from pathlib import Path
from typing import TYPE_CHECKING

from wam_ros.core import native
from wam_ros.core.errors import WamError
from wam_ros.core.thread_pools import loading_passive_openmp
from wam_ros.matching.bundled_engine import BundledEngine
from wam_ros.matching.engine_interface import Runtime

if TYPE_CHECKING:
    from wam_ros.model.weight_files import Weights

RUNTIMES = ("auto", "torch", "eager", "onnx")
_MOST_THREADS = 4  # a layer of small takes a fraction of a millisecond, which is too little to share further


def create_engine(
    runtime: str,
    weights: "str | Path | Weights",
    device: str,
    kernel: str,
    precision: str,
    threads: int | None,
) -> Runtime:
    if runtime not in RUNTIMES:
        raise WamError(f"runtime {runtime!r} is unknown: choose from {', '.join(RUNTIMES)}")
    if runtime == "onnx":
        return _onnx_engine(weights, device, precision, threads)

    is_plain = weights == "small" and kernel in ("auto", "cpu") and precision != "half"
    if runtime == "auto" and is_plain and (device == "cpu" or (device == "auto" and not _has_cuda_driver())):
        with loading_passive_openmp():  # on busy cores, threads that spin make it many times slower
            return BundledEngine(threads or min(native.usual_threads(), _MOST_THREADS))
    if _is_folder(weights):
        raise WamError(f"{weights}: a folder is no weight file; one from `wam onnx` needs the onnx runtime")

    import torch

    from wam_ros.matching.engine import Engine
    from wam_ros.matching.static_engine import StaticEngine
    from wam_ros.model.devices import choose_device

    where = choose_device(device)
    if runtime == "eager":
        return Engine(_loaded(weights), where, "reference", threads, plain=True)
    if precision == "half" or (precision == "auto" and where.type == "cuda"):
        return StaticEngine(_loaded(weights), where, torch.float16, kernel, threads)
    return Engine(_loaded(weights), where, kernel, threads)


def _has_cuda_driver() -> bool:
    """Without it torch finds no GPU either, and need not be asked."""
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def _is_folder(weights: object) -> bool:
    is_path = isinstance(weights, str | Path) and weights not in ("small", "outdoor")
    return is_path and Path(str(weights)).expanduser().is_dir()


def _loaded(weights: "str | Path | Weights") -> "Weights":
    from wam_ros.model.weight_files import Weights, load_weights
    from wam_ros.model.weight_sources import locate_weights

    return weights if isinstance(weights, Weights) else load_weights(locate_weights(weights))


def _onnx_engine(
    weights: "str | Path | Weights", device: str, precision: str, threads: int | None
) -> Runtime:
    from wam_ros.matching import onnx_files
    from wam_ros.matching.onnx_engine import OnnxEngine

    if _is_folder(weights):
        return OnnxEngine(onnx_files.read_graphs(Path(str(weights)).expanduser()), device, precision, threads)
    with onnx_files.needing("torch", "onnx"):
        from wam_ros.matching.onnx_export import export_graphs
    return OnnxEngine(export_graphs(_loaded(weights)), device, precision, threads)
