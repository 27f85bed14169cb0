"""A fixture that runs a test on every build of the kernels that this processor has."""

import pytest

from wam_ros.core import native


@pytest.fixture(params=native.supported_instructions(), autouse=True)
def every_build(request, monkeypatch):
    monkeypatch.setattr(native, "instructions", lambda: request.param)
