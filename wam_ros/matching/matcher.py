"""The WovenAnchor Matcher as users call it."""

import copy
import functools
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.matching import growth, motion_blur, polarity, preparation, relatedness, rough, search
from wam_ros.matching import polish as polishing
from wam_ros.matching.bundled_engine import BundledEngine
from wam_ros.matching.consensus import consensus
from wam_ros.matching.engine_interface import Encoded, Runtime
from wam_ros.matching.engines import create_engine
from wam_ros.matching.interface import MIN_EVIDENCE, Matches
from wam_ros.matching.rough import Rough
from wam_ros.matching.views import View
from wam_ros.model.place_head import unit, untrained_head

if TYPE_CHECKING:
    from wam_ros.model.weight_files import Weights

_log = logging.getLogger(__name__)
_ENOUGH_SHARP = 100  # with fewer, the network's own matches help a pose more than they harm it
_PLENTY_SHARP = 300  # with more, a pose gains nothing from growing them


@dataclass(frozen=True, eq=False)
class ImageEncoding:
    """The work done on one image alone. Only the Matcher that made it can use it."""

    _engine: Runtime
    _source: np.ndarray  # for a search: the image at its own resolution, with the network's channels
    _pixels: np.ndarray  # what the network saw
    _encoded: Encoded
    _zoom: np.ndarray  # (2,): the image's pixels for each of the network's, along x and y
    _levels: list[np.ndarray]  # for polish

    @property
    def nbytes(self) -> int:
        source = [] if self._source is self._pixels else [self._source]
        return sum(
            x.nbytes for x in (self._pixels, *source, *self._levels, *self._encoded.features.tensors())
        )

    @property
    def descriptors(self) -> np.ndarray:
        """(M, D) float32 local descriptors of unit length, one for each 8×8 cell."""
        with self._engine.running():
            cells = self._engine.descriptors(self._encoded)
        return unit(cells)

    @functools.cached_property
    def place(self) -> np.ndarray:
        """A float32 unit vector. The dot product of two ranks how alike their places are."""
        grid = self.descriptors.reshape(*self._encoded.valid, -1)
        return (self._engine.place_head or untrained_head(grid.shape[2]))(grid)


class Matcher:
    """Finds corresponding pixels in two uint8 images, H×W or H×W×3 RGB, of any sizes.

    weights: "small" (bundled), "outdoor" (the authors', non-commercial; downloaded once) or a file's path.
    device: "auto", "cpu", "cuda" or "cuda:N".
    size: the longer side that the network sees. "auto" takes the weight file's, None the image's own.
    polish: refine the matches by photometric alignment at the images' own resolution.
    threads: CPU threads; None takes torch's setting, or without torch up to four cores.
    kernel: the selective scan's: "auto", "reference", "cpu", "triton" or "mamba".
    precision: "float32", "half", or "auto" for half on a GPU and float32 on a CPU.
    thorough: search a hard pair at other turns, sizes and zooms, and keep the matches that polish cannot
        align. False bounds a pair's cost at two looks and gives only aligned matches. An easy pair gives the
        same either way, as does any pair with weights that take no second look, such as the authors'.
    min_evidence: a searched pair with less counts as unrelated and gives no matches. It is the summed
        confidence of the firm matches that fit one epipolar geometry. 0 suits images known to overlap, and
        40 makes a false pair very rare.
    runtime: "auto"; "torch"; "eager" for torch without the tuned kernels; or "onnx" for ONNX Runtime, with
        which `weights` may also be a folder that `wam onnx` wrote, and torch is then never imported. "auto"
        is "torch", except that "small" on a CPU runs the same kernels without torch unless it is padded.
    """

    def __init__(
        self,
        weights: "str | Path | Weights" = "small",
        device: str = "auto",
        size: int | Literal["auto"] | None = "auto",
        polish: bool = True,
        *,
        threads: int | None = None,
        kernel: str = "auto",
        precision: str = "auto",
        thorough: bool = True,
        min_evidence: float = MIN_EVIDENCE,
        runtime: str = "auto",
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
        self._engine = engine = create_engine(runtime, weights, device, kernel, precision, threads)
        self._engines = [engine]  # whose encodings it takes
        self._size = engine.size if size == "auto" else None if size is None else int(size)
        self._polish, self._min_evidence, self._threads = polish, min_evidence, threads
        self._thorough = thorough and engine.rules.second_look
        _log.info(
            "matcher: %s", ", ".join(f"{key} {value}" for key, value in list(self.describe().items())[1:])
        )

    def describe(self) -> dict[str, str]:
        """What runs, and where."""
        return {"matcher": "wam", **self._engine.describe()}

    def __call__(self, image0: np.ndarray, image1: np.ndarray) -> Matches:
        return self.match(self.encode(image0), self.encode(image1))

    def encode(self, image: np.ndarray, *, pad_to: int | None = None) -> ImageEncoding:
        """`pad_to` pads what the network sees to a masked square, as the paper's benchmarks do."""
        engine, image = self._engine, preparation.checked(image)
        size = engine.only_size or preparation.network_size(image.shape, self._size)
        if pad_to is not None and (pad_to % 8 or not max(size) <= pad_to <= preparation.MAX_SIDE):
            raise WamError(
                f"pad_to {pad_to}: expected a multiple of 8 from {max(size)} to {preparation.MAX_SIDE}"
            )
        if pad_to and isinstance(engine, BundledEngine):
            return self._with_torch.encode(image, pad_to=pad_to)
        with engine.stopwatch("resize"):
            grey = preparation.to_grey(image) if self._polish or engine.channels == 1 else image
            zoom = np.divide(image.shape[1::-1], size)
            source = grey if engine.channels == 1 else image
            pixels = preparation.resized(source, size, engine.rules.as_released)
        with engine.stopwatch("polish"):
            levels = polishing.pyramid(grey, zoom.max()) if self._polish else []
        with engine.running():
            encoded, pixels = engine.encode(pixels, pad_to), pixels.copy()
        return ImageEncoding(
            engine, source.copy() if self._thorough else pixels, pixels, encoded, zoom, levels
        )

    def match(self, encoding0: ImageEncoding, encoding1: ImageEncoding) -> Matches:
        both = encoding0, encoding1
        if not all(isinstance(own, ImageEncoding) and own._engine in self._engines for own in both):
            raise WamError(
                "match() takes two results of this Matcher's encode(); to match images, call the Matcher"
            )
        matcher = self if encoding0._engine is encoding1._engine is self._engine else self._with_torch
        return matcher._match(*map(matcher._adopted, both), may_invert=self._thorough)

    @functools.cached_property
    def _with_torch(self) -> "Matcher":
        """This matcher for padded images, since the kernels that need no torch take no mask."""
        twin = copy.copy(self)
        twin._engine = create_engine("torch", "small", "cpu", "auto", "auto", self._threads)
        self._engines.append(twin._engine)
        return twin

    def _adopted(self, encoding: ImageEncoding) -> ImageEncoding:
        """An image without padding is encoded again if its partner needs torch."""
        if encoding._engine is self._engine:
            return encoding
        with self._engine.running():
            return replace(encoding, _engine=self._engine, _encoded=self._engine.encode(encoding._pixels))

    def _match(self, a: ImageEncoding, b: ImageEncoding, *, may_invert: bool) -> Matches:
        engine, rules = self._engine, self._engine.rules
        with engine.running():
            if not (rules.second_look or rules.min_neighbours or rules.min_firm or self._polish):
                return self._finished(a, b, rough.unexamined(engine.pair(a._encoded, b._encoded).refined()))
            if not rules.second_look:
                found = rough.look(engine, a._encoded, b._encoded)
                return self._finished(a, b, found if self._is_firm(found) else found[:0])
            sketch = rough.sketch(engine, a._encoded, b._encoded, b._pixels)
            if not self._thorough or search.is_strong(sketch.found):
                if not self._is_firm(sketch.found):
                    return self._finished(a, b, sketch.found[:0])
                easy = self._finished(a, b, sketch.found, sketched=True) if self._polish else None
                if easy and np.sum(np.asarray(easy.sharp)) >= _ENOUGH_SHARP:
                    return self._grown(a, b, easy)
            found = sketch.refined()
        if (
            may_invert
            and self._is_firm(found)
            and polarity.is_negative((a._pixels, b._pixels), found[found.firm])
        ):
            return self._match(a, self.encode(255 - b._source), may_invert=False)
        if self._thorough and search.is_worth_searching(found):
            return self._finished(a, b, self._searched(a, b, found))
        return self._grown(a, b, self._finished(a, b, found))

    def _is_firm(self, found: Rough) -> bool:
        return bool(found.firm.sum() >= self._engine.rules.min_firm)

    def _grown(self, a: ImageEncoding, b: ImageEncoding, matches: Matches) -> Matches:
        """Few matches are added to and aligned anew. The new ones have the least confidence of the others."""
        if matches.sharp is None or not 0 < matches.sharp.sum() < _PLENTY_SHARP:
            return matches
        levels, zoom = [a._levels, b._levels], a._zoom.max()
        with self._engine.stopwatch("polish"):
            seeds = matches.points0[matches.sharp], matches.points1[matches.sharp]
            new = growth.grown(levels, *seeds, zoom, self._engine.threads)
            more = *new, np.full(len(new[0]), matches.confidence.min()), np.ones(len(new[0]), bool)
            joined = Matches(*map(np.concatenate, zip(vars(matches).values(), more, strict=True)))
            aligned = joined.points0[joined.sharp], joined.points1[joined.sharp]
            joined.points1[joined.sharp] = polishing.reshaped(
                (levels[0][0], levels[1][0]), *aligned, rough.NEIGHBOURHOOD_PX * zoom
            )
        room = max(self._engine.rules.max_matches or len(joined), len(matches))
        return Matches(*(column[:room] for column in vars(joined).values()))

    def _searched(self, a: ImageEncoding, b: ImageEncoding, found: Rough) -> Rough:
        looks = [found]
        if not self._engine.only_size:
            first, second = (View.whole(own._source, own._pixels.shape[1::-1]) for own in (a, b))
            with self._engine.running(one_off=True):
                looks = search.search(self._engine, first, second, found)
        if not relatedness.is_related(max(looks, key=lambda look: look.evidence), self._min_evidence):
            return found[:0]
        return consensus(looks) if len(looks) > 1 else looks[0]

    def _finished(self, a: ImageEncoding, b: ImageEncoding, found: Rough, sketched: bool = False) -> Matches:
        """In the images' own pixels, and polished."""
        zooms = np.stack([a._zoom, b._zoom])
        found = replace(
            found,
            points=found.points * zooms + (zooms - 1) / 2,
            affines=found.affines * b._zoom[:, None] / a._zoom,
        )
        if not self._polish:
            points0, points1 = (side.astype(np.float32) for side in found.sides)
            return Matches(points0, points1, found.confidence)
        with self._engine.stopwatch("polish"):
            levels = [a._levels, b._levels]
            if self._thorough:
                levels = _equally_blurred(a, b, found.points[found.firm], found.affines[found.firm])
            if sketched:
                *sides, distinct = polishing.at_corners(levels[0], *found.sides, found.affines)
                found = replace(found, points=np.stack(sides, 1))[distinct]
            points0, points1, sharp = polishing.polish(
                levels[0], levels[1], *found.sides, found.affines, b._zoom.max(), self._engine.threads
            )
        keep = sharp | (self._thorough and sharp.sum() < _ENOUGH_SHARP)
        points0, points1 = points0[keep].astype(np.float32), points1[keep].astype(np.float32)
        return Matches(points0, points1, found.confidence[keep], sharp[keep])


def _equally_blurred(
    a: ImageEncoding, b: ImageEncoding, points: np.ndarray, affines: np.ndarray
) -> list[list[np.ndarray]]:
    """Both images' levels for polish. A motion blur that only one of them has is given to the other too."""
    levels = [a._levels, b._levels]
    if streak := motion_blur.relative_blur((a._levels[0], b._levels[0]), points, affines):
        own = (a, b)[streak.side]
        blurred = streak.applied(preparation.to_grey(own._source))
        levels[streak.side] = polishing.pyramid(blurred, own._zoom.max())
    return levels
