"""PoseLib, which the published protocols of matching use. Nothing else needs it, and aarch64 has no wheel."""

from types import ModuleType

from wam_ros.core.errors import WamError


def poselib() -> ModuleType:
    try:
        import poselib
    except ImportError as error:
        raise WamError("scoring a matcher needs PoseLib: docs/install.md says how to get it") from error
    return poselib
