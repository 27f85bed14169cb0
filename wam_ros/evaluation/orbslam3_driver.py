"""Runs ORB-SLAM3 on frames that another process sends. Usage: orbslam3_driver.py FOLDER SENSOR [VOCABULARY]

ORB-SLAM3 is GPL, so this file runs in an environment of its own, and imports nothing of this package.
Each frame comes on standard input as four NumPy arrays. The results go to files in FOLDER.
"""

import io
import json
import sys
import time
from pathlib import Path

import numpy as np

_PAUSE_S = 0.1  # after each frame, so that the mapping thread keeps up
_SETTLE_S = 3.0


def main(folder: Path, sensor: str, vocabulary: str | None = None) -> None:
    import pyorbslam3

    words = vocabulary or pyorbslam3.vocabulary_path(download=False)
    slam = pyorbslam3.Slam(words, folder / "settings.yaml", getattr(pyorbslam3.Sensor, sensor))
    track = getattr(slam, f"track_{sensor.removeprefix('IMU_').lower()}")
    stream, track_ms, tracked, receiving_s, start_s = sys.stdin.buffer, [], [], 0.0, time.process_time()
    while True:
        before_s = time.thread_time()
        if not (length := int.from_bytes(stream.read(8), "little")):
            break
        packet = io.BytesIO(stream.read(length))
        stamp_s, image, second, samples = (np.load(packet) for _ in range(4))
        receiving_s += time.thread_time() - before_s
        images, began_s = (image, second) if second.size else (image,), time.perf_counter()
        result = track(*images, float(stamp_s), samples if sensor.startswith("IMU_") else None)
        track_ms.append(1e3 * (time.perf_counter() - began_s))
        if result.ok:
            tracked.append([float(stamp_s), *np.ravel(result.pose_wc).tolist()])
        time.sleep(_PAUSE_S)
    time.sleep(_SETTLE_S)
    slam.shutdown()
    figures = {
        "processor_s": time.process_time() - start_s - receiving_s,
        "track_ms": track_ms,
        "tracked": tracked,
    }
    (folder / "result.json").write_text(json.dumps(figures))
    if tracked:  # without a map, saving crashes
        slam.save_trajectory_euroc(str(folder / "final.txt"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
