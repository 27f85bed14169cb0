"""Says what is wrong: a throttled log line, and /diagnostics."""

import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.clock import Clock, ClockType

from wam_ros.core.errors import WamError
from wam_ros.ros.interfaces import DIAGNOSTICS

_LOG_EVERY_S = 30.0
_FAULT_LASTS_S = 3.0


def steady_timer(node: Any, period_s: float, callback: Callable[[], None]) -> Any:
    """A timer that keeps running when simulated time stops or jumps."""
    return node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


class Health:
    """`measure` gives the status's values, of which "state" is its message while nothing is wrong."""

    def __init__(self, node: Any, measure: Callable[[], Mapping[str, object]]) -> None:
        self._node = node
        self._measure = measure
        self._faults: dict[str, tuple[float, bytes, str]] = {}
        self._unseen: set[str] = set()  # faults that have not been published yet
        self._mended: set[str] = set()
        self._logged: dict[str, float] = {}
        self._remarks: set[str] = set()
        self._publisher = DIAGNOSTICS.publisher(node)
        steady_timer(node, 1.0, self._publish)

    def say(self, key: str, message: str, level: bytes = DiagnosticStatus.WARN) -> None:
        """A fault stays in the diagnostics for as long as it keeps being said."""
        now = time.monotonic()
        if key not in self._faults:
            self._unseen.add(key)
        self._mended.discard(key)
        self._faults[key] = now, level, message
        if key not in self._logged or now - self._logged[key] > _LOG_EVERY_S:
            self._logged[key] = now
            if level == DiagnosticStatus.ERROR:
                self._node.get_logger().error(message)
            else:
                self._node.get_logger().warning(message)

    def mend(self, key: str) -> None:
        """Takes a fault out of the diagnostics at once. One that came and went is still published once."""
        if key in self._faults:
            self._mended.add(key)

    def remark(self, message: str) -> None:
        """Logs a lasting condition, once."""
        if message not in self._remarks:
            self._remarks.add(message)
            self._node.get_logger().warning(message)

    def report(self, error: Exception) -> str:
        """Says an exception in one line, and returns that line."""
        message = str(error)
        if not isinstance(error, WamError | OSError):
            place = traceback.extract_tb(error.__traceback__)[-1]
            message = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error}"
        message = " ".join(message.split())
        self.say(type(error).__name__, message, DiagnosticStatus.ERROR)
        return message

    def _publish(self) -> None:
        now = time.monotonic()
        self._faults = {
            key: fault
            for key, fault in self._faults.items()
            if key in self._unseen or (key not in self._mended and now - fault[0] < _FAULT_LASTS_S)
        }
        self._unseen.clear()
        self._mended.intersection_update(self._faults)
        faults = [(level, text) for _, level, text in self._faults.values()]
        values = self._measure()
        name = self._node.get_fully_qualified_name()
        status = DiagnosticStatus(
            name=name,
            hardware_id=name,
            level=max((level for level, _ in faults), default=DiagnosticStatus.OK),
            message="; ".join(text for _, text in faults) or str(values["state"]),
            values=[KeyValue(key=key, value=_text(value)) for key, value in values.items()],
        )
        report = DiagnosticArray(status=[status])
        report.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(report)


def _text(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)
