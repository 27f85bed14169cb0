"""The process that solves a large graph."""

import os

import numpy as np
import pytest

from wam_ros.backend import optimiser
from wam_ros.core.errors import WamError


def test_a_solver_that_hangs_is_stopped(tmp_path, monkeypatch):
    hanging = tmp_path / "python"
    hanging.write_text(f"#!/bin/sh\necho $$ > {tmp_path}/pid\nexec sleep 600\n")
    hanging.chmod(0o755)
    monkeypatch.setattr("sys.executable", str(hanging))
    monkeypatch.setattr(optimiser, "_START_S", 1.0)
    poses = np.array([np.eye(4)] * 2)
    problem = optimiser._Problem([1, 2], poses, [(1, 2)], poses[:1], np.eye(7)[None], [], True, 10)

    with pytest.raises(WamError, match="did not solve 1 measurements in 1 s"):
        optimiser._solve_apart(problem)

    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
