"""Images in, pixel correspondences out."""

from pathlib import Path
from typing import Literal

from wam_ros.core.errors import WamError
from wam_ros.matching.interface import MIN_EVIDENCE, PairMatcher


def create_matcher(
    name: str = "wam",
    weights: str | Path = "small",
    device: str = "auto",
    size: int | Literal["auto"] | None = "auto",
    polish: bool = True,
    threads: int | None = None,
    thorough: bool = True,
    min_evidence: float = MIN_EVIDENCE,
    runtime: str = "auto",
) -> PairMatcher:
    """WAM or a baseline, by name. Only WAM takes the other arguments."""
    if name == "wam":
        from wam_ros.matching.matcher import Matcher

        return Matcher(
            weights,
            device,
            size,
            polish,
            threads=threads,
            thorough=thorough,
            min_evidence=min_evidence,
            runtime=runtime,
        )
    from wam_ros.matching.classical import OrbMatcher, SiftMatcher

    if name not in ("sift", "orb"):
        raise WamError(f"matcher {name!r} is unknown: choose from wam, sift, orb")
    return SiftMatcher() if name == "sift" else OrbMatcher()
