"""Where named weights live: in the package, or in the user's cache after one download."""

import http.client
import logging
import os
import urllib.request
from pathlib import Path

from tqdm import tqdm

from wam_ros.core.errors import WamError
from wam_ros.core.outputs import place
from wam_ros.core.staging import staging_folder
from wam_ros.model.weight_arrays import BUNDLED
from wam_ros.model.weight_files import load_weights

_OUTDOOR_URL = "https://github.com/mmaiLab/WovenAnchorMatcher/releases/download/v1.0/outdoor.ckpt"
_log = logging.getLogger(__name__)


def locate_weights(name: str | Path) -> Path:
    if name == "small":
        return BUNDLED
    if name != "outdoor":
        return Path(name).expanduser()
    _log.warning("the 'outdoor' weights are the WAM authors', licensed CC BY-NC 4.0: non-commercial use only")
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "wam_ros", "outdoor.ckpt")
    if not path.exists():
        _download(os.environ.get("WAM_OUTDOOR_URL", _OUTDOOR_URL), path)
    return path


def _download(url: str, path: Path) -> None:
    """The file gets its name only once it is whole and loads, so an interruption leaves nothing."""
    advice = f"try again, or fetch it elsewhere and save it as {path}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with staging_folder(path.parent) as folder:
            partial = Path(folder, path.name)
            with urllib.request.urlopen(url, timeout=30) as response, partial.open("wb") as file:
                with tqdm(
                    desc=path.name, total=response.length, unit="B", unit_scale=True, disable=None
                ) as bar:
                    while block := response.read(2**16):
                        bar.update(file.write(block))
                if response.length:
                    raise http.client.HTTPException(f"the connection closed {response.length} bytes early")
            load_weights(partial)
            place({path: partial})
    except WamError as error:
        raise WamError(f"{url}: what it sent is not the checkpoint; {advice}") from error
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise WamError(f"{url}: the download failed ({error}); {advice}") from error
