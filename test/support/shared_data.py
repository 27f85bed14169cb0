"""Real data that lies beside the checkout, where it does."""

from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[3] / "shared/data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real data in ../shared/data is absent")
RELEASED = DATA.parent / "released"
needs_released = pytest.mark.skipif(not RELEASED.is_dir(), reason="the maps in ../shared/released are absent")
