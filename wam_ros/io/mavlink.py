"""MAVLink 2 to an autopilot: odometry in its frames, a heartbeat, and the time when it asks."""

import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pymavlink import mavutil
from pymavlink.dialects.v20 import common

from wam_ros.core.errors import WamError
from wam_ros.geometry.rigid import to_quaternion

_FRD_FROM_FLU = np.array([1.0, -1.0, -1.0])  # half a turn about x, for the world and for the body
_BEST_SIGMA = 0.1  # m/s. By default PX4 trusts no velocity more than this.
_AUTOPILOT_SILENT_S = 3.0  # three of its heartbeats


@dataclass(frozen=True, eq=False)
class BodyOdometry:
    """As in nav_msgs/Odometry: x forward and z up, and the linear part before the angular."""

    stamp_ns: int
    odom_from_base: np.ndarray
    covariance: np.ndarray  # (6, 6)
    twist: np.ndarray  # (6,), in the base's axes
    twist_covariance: np.ndarray


def odometry_packet(odometry: BodyOdometry, resets: int) -> Any:
    """ArduPilot takes no other pair of frames. To PX4, this one says that north is unknown."""
    flip, pose = np.tile(_FRD_FROM_FLU, 2), odometry.odom_from_base
    x, y, z, w = to_quaternion(pose) * (*_FRD_FROM_FLU, 1)
    covariances = (
        (each * np.outer(flip, flip))[np.triu_indices(6)].tolist()
        for each in (odometry.covariance, odometry.twist_covariance)
    )
    sigma = np.sqrt(max(odometry.twist_covariance.diagonal()[:3].max(), _BEST_SIGMA**2))
    return common.MAVLink_odometry_message(
        odometry.stamp_ns // 1000, common.MAV_FRAME_LOCAL_FRD, common.MAV_FRAME_BODY_FRD,
        *pose[:3, 3] * _FRD_FROM_FLU, [w, x, y, z], *odometry.twist * flip, *covariances,
        resets % 256, common.MAV_ESTIMATOR_TYPE_VIO, max(1, round(100 * _BEST_SIGMA / sigma)),
    )  # fmt: skip


class AutopilotLink:
    """`now_ns` reads the clock that stamps the odometry."""

    def __init__(self, address: str, baud: int, system_id: int, now_ns: Callable[[], int]) -> None:
        self._port, self._now_ns = _open(address, baud), now_ns
        self._mavlink = common.MAVLink(self._port, system_id, common.MAV_COMP_ID_VISUAL_INERTIAL_ODOMETRY)
        self._mavlink.robust_parsing = True
        self._heard_s = -np.inf
        self._lock, self._closing = threading.Lock(), threading.Event()
        # PX4 discards an answer about the time that takes over 10 ms, so a thread waits for its questions.
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    @property
    def hears_autopilot(self) -> bool:
        return time.monotonic() - self._heard_s < _AUTOPILOT_SILENT_S

    def send(self, packet: Any) -> None:
        with self._lock:
            self._mavlink.send(packet)

    def beat(self) -> None:
        kind = common.MAV_TYPE_ONBOARD_CONTROLLER, common.MAV_AUTOPILOT_INVALID
        self.send(self._mavlink.heartbeat_encode(*kind, 0, 0, common.MAV_STATE_ACTIVE))

    def close(self) -> None:
        self._closing.set()
        self._listener.join()
        self._port.close()

    def _listen(self) -> None:
        while not self._closing.is_set():
            try:
                data = self._port.recv(4096) if self._port.select(0.1) else b""
            except OSError:  # unplugged; the next heartbeat opens the port again
                self._closing.wait(0.1)
                continue
            for packet in self._mavlink.parse_buffer(data or b"") or ():
                if packet.get_type() == "TIMESYNC" and packet.tc1 == 0:
                    self.send(self._mavlink.timesync_encode(self._now_ns(), packet.ts1))
                elif packet.get_type() == "HEARTBEAT" and packet.autopilot != common.MAV_AUTOPILOT_INVALID:
                    self._heard_s = time.monotonic()


def _open(address: str, baud: int) -> Any:
    """pymavlink's own reading of an address would also open a log file, or run a program."""
    udp = re.fullmatch(r"udp(in|out):([^:]+:(\d+))", address, re.ASCII)
    try:
        if udp and 0 < int(udp[3]) < 2**16:
            return mavutil.mavudp(udp[2], input=udp[1] == "in")
        if Path(address).is_char_device():
            return mavutil.mavserial(address, baud, autoreconnect=True)
    except OSError as error:
        raise WamError(f"cannot open {address}: {error}") from error
    raise WamError(f"{address!r} is no serial port, udpin:HOST:PORT or udpout:HOST:PORT")
