"""Reads our versioned safetensors files as NumPy arrays, without torch."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from wam_ros.core.errors import WamError
from wam_ros.model.presets import MatchingRules, Preset

FORMAT, VERSION = "wam_ros.weights", 1
BUNDLED = Path(__file__).parent / "weights" / "small.safetensors"


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], Preset, int, MatchingRules]:
    """The parameters by their keys, the preset, the default size and the matching rules."""
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata, keys = file.metadata() or {}, file.keys()
            if metadata.get("format") != FORMAT:
                raise WamError(f"{path}: weights of another model, not written by `wam train`")
            if metadata.get("version") != str(VERSION):
                raise WamError(
                    f"{path}: weight format {metadata.get('version')} needs a newer release of wam_ros"
                )
            arrays = {key: file.get_tensor(key) for key in keys}
    except safetensors.SafetensorError as error:
        raise WamError(f"{path}: the weight file is cut short or damaged ({error})") from error
    try:
        settings = json.loads(metadata["settings"])
        shape: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in settings["preset"].items()
        }
        return arrays, Preset(**shape), int(settings["size"]), MatchingRules(**settings["rules"])
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise WamError(f"{path}: the weight file's settings are damaged ({error})") from error
