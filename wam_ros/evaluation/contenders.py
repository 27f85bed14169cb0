"""The matchers that `wam bench` times."""

import importlib.util
from collections.abc import Callable, Sized
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from wam_ros.matching import create_matcher
from wam_ros.matching.matcher import Matcher
from wam_ros.model.network import WovenAnchorMatcher
from wam_ros.model.presets import PAPER, MatchingRules
from wam_ros.model.weight_files import Weights

FINE_MATCHES = 2000  # that enter the fine stage, wherever the weights are random
OWN = ("small", "small-full", "small-eager", "paper", "paper-eager", "sift", "orb")
PEERS = {"loftr": "kornia", "xfeat": "kornia", "eloftr": "transformers"}


@dataclass(frozen=True)
class Contender:
    """Without `encode`, the matcher does no work on one image alone, and `match` takes images."""

    match: Callable[[Any, Any], Sized]
    encode: Callable[[np.ndarray], Any] | None = None
    stages: dict[str, float] | None = None  # seconds so far


def available() -> list[str]:
    return [*OWN, *(name for name, package in PEERS.items() if importlib.util.find_spec(package))]


def create(name: str, device: torch.device, weights: str = "small") -> Contender:
    torch.manual_seed(0)
    if name in ("sift", "orb"):
        baseline = create_matcher(name)
        return Contender(baseline.match, baseline.encode)
    if name in PEERS:
        return {"loftr": _loftr, "xfeat": _xfeat, "eloftr": _efficient_loftr}[name](device)
    runtime = "eager" if name.endswith("eager") else "auto"
    if name.startswith("paper"):
        rules = replace(MatchingRules(), coarse_threshold=0, fine_threshold=0, max_matches=FINE_MATCHES)
        matcher = Matcher(
            Weights(WovenAnchorMatcher(PAPER), 832, rules),
            str(device),
            None,
            False,
            runtime=runtime,
            thorough=False,
        )
    elif name == "default":
        matcher = Matcher(weights, str(device), threads=torch.get_num_threads())
    else:
        # A step is a keyframe's, so it runs as in the front end, which does not search hard pairs.
        matcher = Matcher(
            weights,
            str(device),
            None if name == "small-full" else "auto",
            threads=torch.get_num_threads(),
            runtime=runtime,
            thorough=False,
        )
    stages = matcher._engine.stopwatch.seconds if device.type == "cpu" else None
    return Contender(matcher.match, matcher.encode, stages)


def _tensor(image: np.ndarray, device: torch.device) -> Tensor:
    """(1, 1, H, W) grey, cut to multiples of 32."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
    return (
        torch.tensor(grey[: len(grey) // 32 * 32, : grey.shape[1] // 32 * 32], device=device)[None, None]
        / 255
    )


def _loftr(device: torch.device) -> Contender:
    from kornia.feature import LoFTR

    model = LoFTR(pretrained=None).eval().to(device)
    find = model.coarse_matching.get_coarse_match

    def fixed(confidence: Tensor, data: dict[str, Any]) -> dict[str, Tensor]:
        cells = torch.arange(min(FINE_MATCHES, confidence.shape[1]), device=device)
        zeros, points = torch.zeros_like(cells), confidence.new_zeros(len(cells), 2)
        chosen = dict(b_ids=zeros, m_bids=zeros, i_ids=cells, j_ids=cells, mconf=confidence[0, cells, cells])
        return {**find(confidence, data), **chosen, "mkpts0_c": points, "mkpts1_c": points}

    model.coarse_matching.get_coarse_match = fixed

    @torch.inference_mode()
    def match(image0: np.ndarray, image1: np.ndarray) -> Sized:
        return model({"image0": _tensor(image0, device), "image1": _tensor(image1, device)})[
            "keypoints1"
        ].cpu()

    return Contender(match)


def _xfeat(device: torch.device) -> Contender:
    from kornia.feature import XFeat

    model = XFeat(top_k=FINE_MATCHES, detection_threshold=0.0).eval().to(device)

    @torch.inference_mode()
    def match(first: Tensor, second: Tensor) -> Sized:
        similarity = first @ second.T
        forth, back = similarity.argmax(1), similarity.argmax(0)
        return forth[back[forth] == torch.arange(len(forth), device=device)].cpu()

    return Contender(match, lambda image: model.detectAndCompute(_tensor(image, device))[0]["descriptors"])


def _efficient_loftr(device: torch.device) -> Contender:
    from transformers import EfficientLoFTRConfig, EfficientLoFTRForKeypointMatching

    model = EfficientLoFTRForKeypointMatching(EfficientLoFTRConfig()).eval().to(device)
    refine = model._fine_matching

    def fixed(windows0: Tensor, windows1: Tensor, points: Tensor, scale: float) -> Tensor:
        """As published it refines every cell, matched or not."""
        some = windows0[:, :FINE_MATCHES], windows1[:, :FINE_MATCHES], points[:, :, :FINE_MATCHES]
        return refine(*some, scale)

    model._fine_matching = fixed

    @torch.inference_mode()
    def match(image0: np.ndarray, image1: np.ndarray) -> Sized:
        both = torch.stack([_tensor(image0, device), _tensor(image1, device)], 1)
        return model(both.expand(-1, -1, 3, -1, -1)).keypoints[0, 0].cpu()

    return Contender(match)
