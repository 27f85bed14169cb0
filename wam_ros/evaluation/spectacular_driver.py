"""Runs Spectacular AI on a EuRoC folder. Usage: spectacular_driver.py FOLDER CAMERAS RATE_HZ

It is not free software, so this file runs in an environment of its own, and imports nothing of this package.
The result goes to FOLDER/result.json, with times in seconds from the first image.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any


def main(folder: Path, cameras: int, rate_hz: float) -> None:
    import spectacularAI
    from spectacularAI.cli.convert.tum import convert

    recording, poses = str(folder / "converted"), list[list[float]]()
    convert(str(folder / "euroc"), recording, fps=round(rate_hz), crf=0, stereo=cameras == 2)

    def hear(output: Any) -> None:
        if output.status == spectacularAI.TrackingStatus.TRACKING:
            poses.append([output.pose.time, *output.getCameraPose(0).getCameraToWorldMatrix().ravel()])

    replay = spectacularAI.Replay(recording)
    replay.setOutputCallback(hear)
    start_s = time.process_time()
    replay.runReplay()
    replay.close()
    result = {"processor_s": time.process_time() - start_s, "poses": poses}
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
