"""The specification's synthetic weights, and its reference values."""

import functools
import zlib

import numpy as np
import pytest
import torch
from shared_data import DATA

from wam_ros.model.network import WovenAnchorMatcher
from wam_ros.model.presets import PAPER

FOLDER = DATA.parent / "wam"
needs_conformance = pytest.mark.skipif(not FOLDER.is_dir(), reason=f"the conformance data is not in {FOLDER}")

GAINS = {
    **dict.fromkeys(["delta_proj", "mlp1.2", "mlp2.3"], 0.3),
    **dict.fromkeys(["pwconv2", "fc2", "encoder.12"], 0.5),
    **dict.fromkeys(["qkv_proj", "conv8b"], 2),
    "coarse_matching.in_proj": 0.6,
    "fine_matching.in_proj": 0.65,
    "out_proj": 0.7,
    "x_proj": 1.5,
}
MEAN_AND_SPREAD = {
    "dt_proj.bias": (-2, 1),
    "overlap_weight_scale": (2, 0.1),
    "overlap_weight_bias": (-1, 0.1),
    "cluster_temp": (0.5, 0.1),
    ".gamma": (0, 0.3),
    ".bias": (0, 0.1),
    ".beta": (0, 0.1),
}


def filled(key, like):
    z = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(like.shape)
    if key.endswith(".pos"):
        return like.numpy()
    if key.endswith("_log"):
        return np.log(np.arange(1, like.shape[-1] + 1)) - 2 + 0.3 * z
    for ending, (mean, spread) in MEAN_AND_SPREAD.items():
        if key.endswith(ending):
            return mean + spread * z
    if like.ndim == 1:
        return 1 + 0.1 * z
    gain = next((gain for ending, gain in GAINS.items() if key.endswith(f"{ending}.weight")), 1)
    return gain * z / np.sqrt(np.prod(like.shape[1:]))


@functools.cache
def synthetic_state():
    own = {f"matcher.{key}": value for key, value in WovenAnchorMatcher(PAPER).state_dict().items()}
    return {key: torch.tensor(filled(key, value), dtype=torch.float32) for key, value in own.items()}


def write_checkpoint(path):
    """As Lightning writes it."""
    torch.save({"state_dict": synthetic_state(), "epoch": 19, "lr_schedulers": [{"last_epoch": None}]}, path)
    return path


def case(letter):
    with np.load(FOLDER / "conformance.npz") as archive:
        return {name[2:]: archive[name] for name in archive.files if name.startswith(f"{letter}_")}


def assert_conforms(matcher, letter):
    given = case(letter)
    images, pad_to = (given["image0"], given["image1"]), 176 if letter == "C" else None
    matches = matcher.match(*(matcher.encode(image, pad_to=pad_to) for image in images))
    for side, points in enumerate((matches.points0, matches.points1)):
        np.testing.assert_allclose(
            points * given.get(f"scale{side}", 1), given[f"keypoints{side}"], atol=1e-3
        )
    np.testing.assert_allclose(matches.confidence, given["conf_coarse"], atol=5e-4)
