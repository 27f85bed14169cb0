"""The pipeline between a camera's topics and its own: all that a configured wam_frontend holds."""

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from wam_ros.core.config import Config
from wam_ros.core.events import Alignment, Event, LoopVerdict, Lost, Notice, Odometry, Revision, Withdrawn
from wam_ros.core.frame import Frame
from wam_ros.core.motion import ImuSample, MotionSample, Mounts
from wam_ros.frontend.pipeline import Frontend
from wam_ros.io.calibration.estimated import calibration_figures
from wam_ros.io.transforms import mount_refusal
from wam_ros.ros.camera_input import CameraInput
from wam_ros.ros.event_publisher import EventPublisher
from wam_ros.ros.health import Health
from wam_ros.ros.interfaces import BACKEND_TOPICS
from wam_ros.ros.motion_input import MotionInput
from wam_ros.ros.spinner import BUSY
from wam_ros.ros.static_transforms import StaticTransforms
from wam_ros.sensors.calibration_watch import CalibrationWatch

_LOST = "tracking is lost: it resumes by itself once the camera sees texture"
_COUNTS = ("repeated", "keyframes", "loops", "segments", "worker_errors")


class LiveFrontend:
    def __init__(self, node: Any, health: Health, config: Config, static: StaticTransforms) -> None:
        self._node, self._health = node, health
        self._active = False
        self.on_alignment: Callable[[Alignment], None] = lambda _: None
        self._arrivals: deque[tuple[int, float]] = deque(maxlen=256)
        self._latency_ms = 0.0
        self._measured = time.monotonic(), Counter[str]()
        self._watch = CalibrationWatch(trusting=config.input.trust_calibration)
        self._static = static
        self.motion = MotionInput(node, health, config, static.lookup, self._sense, self._mount)
        self.camera = CameraInput(node, health, config, static.lookup_cameras, self._take)
        try:
            self.frontend = Frontend(config, live=True, on_ready=lambda: self._ready.trigger())
        except BaseException:
            self.camera.close()
            raise
        self._ready = node.create_guard_condition(self._poll, BUSY)
        self.publisher = EventPublisher(node, health, config, static)
        verdicts = BACKEND_TOPICS["loop_verdicts"]
        self._verdicts = node.create_subscription(
            verdicts.kind, "wam_backend/loop_verdicts", self._hear, verdicts.qos
        )

    def start(self) -> None:
        self._active = True
        self.motion.start()
        self.camera.start()
        self._ready.trigger()

    def stop(self) -> None:
        self._active = False
        self.motion.stop()
        self.camera.stop()

    def close(self) -> None:
        self.motion.stop()
        self.camera.close()
        self.frontend.close()
        self.publisher.close()
        self._node.destroy_subscription(self._verdicts)
        self._node.destroy_guard_condition(self._ready)

    def configure(self, config: Config) -> None:
        self.frontend.configure(config)
        self.publisher.config = config

    def deliver(self, events: list[Event]) -> None:
        self._give_out(events)
        self._give_out([*self._watch.hear(events)])  # afterwards, since its checks take a while

    def measure(self) -> dict[str, object]:
        """The diagnostics. Rates and the latency cover the time since the last call."""
        status, camera, now = self.frontend.status(), self.camera, time.monotonic()
        counts = self.motion.counts + Counter(input=camera.images)
        (then, before), self._measured = self._measured, (now, counts)
        latency_ms, self._latency_ms = self._latency_ms, 0.0
        return {
            "state": "inactive" if not self._active else "paused" if camera.paused else status.state.value,
            **{
                f"{name}_hz": (counts[name] - before[name]) / (now - then)
                for name in ("input", "imu", "wheels")
            },
            "cameras": camera.cameras,
            "latency_ms": latency_ms,
            "keyframe_ms": status.keyframe_ms,
            "frames": status.frames,
            "dropped": camera.dropped + status.dropped,
            "unpaired": camera.unpaired,
            "refused": camera.refused + status.refused,
            **{name: getattr(status, name) for name in _COUNTS},
            "tracker_inliers": status.tracker_inliers,
            "keyframe_inliers": status.keyframe_inliers,
            **self.frontend.describe(),
            **{
                name: str(own)
                for name, own in calibration_figures(self.frontend.calibration, digits=4).items()
            },
        }

    def _give_out(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Notice):
                (self.motion if event.stream in ("imu", "wheels") else self.camera).say(event)
                continue
            if isinstance(event, Revision | Withdrawn):  # a pose that is out cannot be taken back
                continue
            self.publisher.publish(event)
            if isinstance(event, Alignment):
                self.on_alignment(event)
            elif isinstance(event, Lost):
                self._health.say("lost", _LOST)
            elif isinstance(event, Odometry):
                self._health.mend("lost")
                self._note_latency(event.stamp_ns)

    def _take(self, frame: Frame, arrived: float) -> None:
        self.motion.drain()
        named = frame.frame_id
        if self.motion.awaits_imu(named) | self.publisher.awaits_mount(named):  # both clocks start now
            return
        refusal = mount_refusal(self._static.lookup, named, self.publisher.config)
        if refusal := refusal or self._watch.refusal(frame.calibration):
            self.camera.say(refusal)
            return
        frame = replace(frame, frame_id=self.publisher.locate_camera(named))
        self.motion.locate(named, self.publisher.mount)
        self._arrivals.append((frame.stamp_ns, arrived))
        self.deliver(self.frontend.process(frame))
        if self.publisher.is_watched and (picture := self.frontend.draw()) is not None:
            self.publisher.show(frame.stamp_ns, frame.frame_id, picture)

    def _sense(self, samples: list[MotionSample]) -> None:
        """Of samples that have queued up, only the newest gives odometry, so that the node catches up."""
        newest = next((sample for sample in reversed(samples) if isinstance(sample, ImuSample)), None)
        for sample in () if self.camera.paused else samples:
            self.deliver(self.frontend.sense(sample, extrapolate=sample is newest))

    def _mount(self, mounts: Mounts) -> None:
        self.frontend.mount(mounts)

    def _hear(self, message: Any) -> None:
        for verdict in zip(message.keyframe0, message.keyframe1, message.accepted, strict=True):
            self.frontend.hear(LoopVerdict(*verdict))

    def _poll(self) -> None:
        if self._active:
            self.deliver(self.frontend.poll())

    def _note_latency(self, stamp_ns: int) -> None:
        now = time.monotonic()
        arrived = next((arrived for stamp, arrived in reversed(self._arrivals) if stamp == stamp_ns), now)
        self._latency_ms = max(self._latency_ms, 1e3 * (now - arrived))
