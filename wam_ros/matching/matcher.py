"""The WovenAnchor Matcher as users call it."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F

from wam_ros.core import native
from wam_ros.core.errors import GpuMemoryError, WamError
from wam_ros.matching import motion_blur, preparation, relatedness, search
from wam_ros.matching import polish as polishing
from wam_ros.matching.coarse import choose_one_way
from wam_ros.matching.engine import Engine
from wam_ros.matching.interface import MIN_EVIDENCE, Matches
from wam_ros.matching.rough import Rough, rough_matches
from wam_ros.matching.static_engine import StaticEngine
from wam_ros.model.devices import choose_device
from wam_ros.model.scan import ScanShape, choose_kernel, use_kernel
from wam_ros.model.weight_files import Weights, load_weights
from wam_ros.model.weight_sources import locate_weights

_log = logging.getLogger(__name__)
_ENOUGH_SHARP = 100  # with fewer, the network's own matches help a pose more than they harm it


@dataclass(frozen=True, eq=False)
class ImageEncoding:
    """The work done on one image alone. Only the Matcher that made it can use it."""

    _engine: Engine
    _picture: search.Picture
    _zoom: np.ndarray  # (2,): the image's pixels for each of the network's, along x and y
    _levels: list[np.ndarray]  # for polish

    @property
    def nbytes(self) -> int:
        picture = self._picture
        source = [] if picture.source is picture.pixels else [picture.source]
        images = sum(image.nbytes for image in (picture.pixels, *source, *self._levels))
        return images + sum(tensor.nbytes for tensor in picture.encoded.features.tensors())

    @property
    def descriptors(self) -> np.ndarray:
        """(M, D) float32 local descriptors of unit length, one for each 8×8 cell."""
        (h, w), features = self._picture.encoded.valid, self._picture.encoded.features
        with torch.inference_mode():
            cells = self._engine.network.coarse_matching(features.coarse[:, :h, :w])[0]
            return F.normalize(cells.float(), dim=1).cpu().numpy()


class Matcher:
    """Finds corresponding pixels in two uint8 images, H×W or H×W×3 RGB, of any sizes.

    weights: "small" (bundled), "outdoor" (the authors', non-commercial; downloaded once) or a file's path.
    device: "auto", "cpu", "cuda" or "cuda:N".
    size: the longer side that the network sees. "auto" takes the weight file's, None the image's own.
    polish: refine the matches by photometric alignment at the images' own resolution.
    threads: CPU threads; None leaves torch's setting alone.
    kernel: the selective scan's: "auto", "reference", "cpu", "triton" or "mamba".
    precision: "float32", "half", or "auto" for half on a GPU and float32 on a CPU.
    thorough: search a hard pair at quarter turns and a larger size, and keep the matches that polish cannot
        align. False bounds a pair's cost at two looks and gives only aligned matches. An easy pair gives the
        same either way, as does any pair with weights that take no second look, such as the authors'.
    min_evidence: a searched pair with less counts as unrelated and gives no matches. It is the summed
        confidence of the firm matches that fit one epipolar geometry. 0 suits images known to overlap, and
        20 makes a false pair very rare.
    """

    def __init__(
        self,
        weights: str | Path | Weights = "small",
        device: str = "auto",
        size: int | Literal["auto"] | None = "auto",
        polish: bool = True,
        *,
        threads: int | None = None,
        kernel: str = "auto",
        precision: str = "auto",
        thorough: bool = True,
        min_evidence: float = MIN_EVIDENCE,
    ) -> None:
        limits = range(preparation.MIN_SIDE, preparation.MAX_SIDE + 1)
        if size not in ("auto", None) and size not in limits:
            raise WamError(
                f"size {size!r}: expected 'auto', None or a whole number from {limits[0]} to {limits[-1]}"
            )
        if precision not in ("auto", "float32", "half"):
            raise WamError(f"precision {precision!r} is unknown: choose from auto, float32, half")
        if threads is not None and threads < 0:
            raise WamError(f"threads {threads}: expected a positive number")
        if not min_evidence >= 0:
            raise WamError(f"min_evidence {min_evidence}: expected 0 or more")
        where = choose_device(device)
        loaded = weights if isinstance(weights, Weights) else load_weights(locate_weights(weights))
        self._size = loaded.size if size == "auto" else None if size is None else int(size)
        self._polish, self._threads = polish, threads
        self._thorough, self._min_evidence = thorough and loaded.rules.second_look, min_evidence
        self._half = precision == "half" or (precision == "auto" and where.type == "cuda")
        preset, dtype = loaded.network.preset, torch.float16 if self._half else torch.float32
        shape = (
            ScanShape(preset.scan_width, preset.scan_states, dtype) if where.type == "cuda" else ScanShape()
        )
        self._kernel = choose_kernel(where, kernel, shape)
        self._engine = StaticEngine(loaded, where, dtype) if self._half else Engine(loaded, where)
        with use_kernel(self._kernel):
            choose_one_way(where, dtype, preset.width)
        _log.info(
            "matcher: %s", ", ".join(f"{key} {value}" for key, value in list(self.describe().items())[1:])
        )

    def describe(self) -> dict[str, str]:
        """What runs, and where."""
        engine = self._engine
        return {
            "matcher": "wam",
            "preset": engine.network.preset.name,
            "device": str(engine.device),
            "kernel": f"cpu ({native.instructions()})" if self._kernel == "cpu" else self._kernel,
            "precision": "half" if self._half else "float32",
        }

    def __call__(self, image0: np.ndarray, image1: np.ndarray) -> Matches:
        return self.match(self.encode(image0), self.encode(image1))

    def encode(self, image: np.ndarray, *, pad_to: int | None = None) -> ImageEncoding:
        """`pad_to` pads what the network sees to a masked square, as the paper's benchmarks do."""
        engine, image = self._engine, preparation.checked(image)
        size = preparation.network_size(image.shape, self._size)
        if pad_to is not None and (pad_to % 8 or not max(size) <= pad_to <= preparation.MAX_SIDE):
            raise WamError(
                f"pad_to {pad_to}: expected a multiple of 8 from {max(size)} to {preparation.MAX_SIDE}"
            )
        with engine.stopwatch("resize"):
            grey, zoom = preparation.to_grey(image), np.divide(image.shape[1::-1], size)
            source = grey if engine.network.preset.input_channels == 1 else image
            pixels = preparation.resized(source, size, engine.rules.as_released)
        with engine.stopwatch("polish"):
            levels = polishing.pyramid(grey, zoom.max()) if self._polish else []
        with self._running():
            encoded, pixels = engine.encode(pixels, pad_to), pixels.copy()
        picture = search.Picture(source.copy() if self._thorough else pixels, pixels, encoded)
        return ImageEncoding(engine, picture, zoom, levels)

    def match(self, encoding0: ImageEncoding, encoding1: ImageEncoding) -> Matches:
        engine, a, b = self._engine, encoding0, encoding1
        if not all(isinstance(own, ImageEncoding) and own._engine is engine for own in (a, b)):
            raise WamError(
                "match() takes two results of this Matcher's encode(); to match images, call the Matcher"
            )
        with self._running():
            rough = self._rough_matches(a._picture, b._picture)
        points = np.stack(
            [rough.points[:, side] * own._zoom + (own._zoom - 1) / 2 for side, own in enumerate((a, b))], 1
        )
        if not self._polish:
            return Matches(points[:, 0].astype(np.float32), points[:, 1].astype(np.float32), rough.confidence)
        with engine.stopwatch("polish"):
            affines, levels = rough.affines * b._zoom[:, None] / a._zoom, [a._levels, b._levels]
            if self._thorough:
                levels = _equally_blurred(a, b, points[rough.firm], affines[rough.firm])
            points0, points1, sharp = polishing.polish(
                levels[0],
                levels[1],
                points[:, 0],
                points[:, 1],
                affines,
                b._zoom.max(),
                torch.get_num_threads(),
            )
        keep = sharp | (self._thorough and sharp.sum() < _ENOUGH_SHARP)
        points0, points1 = points0[keep].astype(np.float32), points1[keep].astype(np.float32)
        return Matches(points0, points1, rough.confidence[keep], sharp[keep])

    def _rough_matches(self, first: search.Picture, second: search.Picture) -> Rough:
        engine = self._engine
        found = rough_matches(engine, first.encoded, second.encoded, second.pixels)
        if self._thorough and not search.is_strong(found):
            found = search.search(engine, first, second, found)
            related = relatedness.is_related(found, self._min_evidence)
        else:
            related = int(found.firm.sum()) >= engine.rules.min_firm
        return found[np.full(len(found), related)]

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        if self._threads and torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        with contextlib.ExitStack() as stack, torch.inference_mode(), use_kernel(self._kernel):
            if self._engine.device.type == "cuda":
                stack.enter_context(torch.backends.cudnn.flags(True, benchmark=self._half, allow_tf32=False))
            try:
                yield
            except torch.cuda.OutOfMemoryError as error:
                raise GpuMemoryError(
                    f"{self._engine.device} ran out of memory: free some, set a smaller size, or use the CPU"
                ) from error


def _equally_blurred(
    a: ImageEncoding, b: ImageEncoding, points: np.ndarray, affines: np.ndarray
) -> list[list[np.ndarray]]:
    """Both images' levels for polish. A motion blur that only one of them has is given to the other too."""
    levels = [a._levels, b._levels]
    if streak := motion_blur.relative_blur((a._levels[0], b._levels[0]), points, affines):
        own = (a, b)[streak.side]
        blurred = streak.applied(preparation.to_grey(own._picture.source))
        levels[streak.side] = polishing.pyramid(blurred, own._zoom.max())
    return levels
