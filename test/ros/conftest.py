import os
from importlib.util import find_spec

import pytest

# Humble always checks the types of a message's fields. Later releases do so only when asked.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"

if find_spec("rclpy") is None:  # the ROS wheels exist for Linux x86-64 alone
    collect_ignore_glob = ["test_*.py"]


def _rig(folders):
    from wam_ros.trials.rig import open_rig

    with open_rig(folders.mktemp("logs")) as opened:
        yield opened


@pytest.fixture
def rig(tmp_path_factory):
    yield from _rig(tmp_path_factory)


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    yield from _rig(tmp_path_factory)
