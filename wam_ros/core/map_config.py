"""Settings for the map: its loops, its adjustment, its file and its memory."""

from dataclasses import dataclass

from wam_ros.core.settings import setting


@dataclass(frozen=True)
class LoopConfig:
    enabled: bool = setting(True, "Look for revisits, and relocalise after a loss.", live=True)
    candidates: int = setting(2, "Old keyframes matched to each new one; more when lost.", (1, 20), live=True)
    min_inliers: int = setting(50, "Agreeing matches that a loop pose needs.", (15, 1000), live=True)


@dataclass(frozen=True)
class BackendConfig:
    window: int = setting(8, "Keyframes in the front end's sliding window, which holds at least 2.", (0, 50))
    final_keyframes: int = setting(
        1500, "Keyframes that the final bundle adjustment takes at a time; 0 turns it off.", (0, 20000)
    )


@dataclass(frozen=True)
class MapConfig:
    load: str = setting("", "A map file to start from.")
    save: str = setting("", "Where to save the map, as it grows and at the end.", live=True)
    localise_only: bool = setting(False, "Find the camera in the loaded map, and leave the map as it is.")


@dataclass(frozen=True)
class MemoryConfig:
    max_mb: int = setting(256, "Memory that each node may fill with keyframes, in MiB.", (32, 1_000_000))
    max_disk_mb: int = setting(
        8192,
        "Size of each node's scratch file past which it stores no new images, in MiB. A map keeps its own.",
        (1, 100_000_000),
    )
    directory: str = setting("", "Where scratch files go; empty for the system's temporary folder.")
