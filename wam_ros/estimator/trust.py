"""A sensor earns trust by its residuals, in the same way whichever it is.

It is admitted once it passes an examination against the camera. Each of its steps is then tested against the
rest of the window. If it keeps failing, it is left out and examined again, which names the cause. That cause
stands until the camera has moved enough to refute it.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from wam_ros.core.events import Notice
from wam_ros.estimator.causes import Cause
from wam_ros.estimator.examination import Finding
from wam_ros.estimator.motion_state import WHEELS
from wam_ros.estimator.trail import MOST_STEPS
from wam_ros.sensors.sample_log import LONGEST_GAP_S, SampleLog

LEAST_STEPS = 3  # of evidence, for or against: one may be a bump or a jump of the map, and two a late stamp

_RECORD = 8  # steps. A sound sensor fails one in a thousand.
_TOGETHER_NS = 2_000_000_000  # the window's length, within which one cause shows in every sensor
_USELESS = 4.0  # times the most noise that is allowed for. Short of that, a poor sensor still helps.
_REMEDIES = {
    "gyroscope": "check the IMU's mount and clock, and that it reads rad/s rather than degrees",
    "accelerometer": "it must read +9.81 m/s² upwards at rest, not in g, and in the gyroscope's axes",
    "wheels": "unless they slip, check their encoders, their radius and separation, and the camera's mount; "
    "if all distances are off by one factor, input.depth_unit_m or the stereo baseline may be wrong instead",
}
OUTVOTED = Notice(
    "doubt:camera",
    "the IMU and the wheels both contradict the camera, so it is the likeliest to be at fault: "
    "check that its images come on time, and that nothing large moves in its view",
)


@dataclass(eq=False)
class Trust:
    sensor: str
    is_admitted: bool = False
    is_proven: bool = False  # until then, an accelerometer is examined even while it is admitted
    has_levelled: bool = False  # whether the accelerometer has ever said where up is
    finding: Finding | None = None  # the last one with a fault, while that stands
    silence: str = ""  # why its samples do not cover the camera's steps
    since_ns: int = 0  # the next examination is of the steps after this
    onset_ns: int | None = None  # of its present trouble, all of which helps to name the cause
    failed_ns: int | None = None  # the onset of its last dismissal
    needed: int = LEAST_STEPS  # steps for that examination
    due: int = 0  # the count of steps at which a long examination is worth repeating
    _failures: deque[int] = field(default_factory=lambda: deque(maxlen=_RECORD))  # a step's start, or 0
    _probation: int = 0  # the steps that it has yet to pass since it last failed
    _tests: int = 0
    _uncovered: int = 0  # steps running
    _heard: int = 0

    @property
    def is_believed(self) -> bool:
        """Whether it may carry the pose. One step after a failure proves nothing: some velocity fits it."""
        return self.is_admitted and not any(list(self._failures)[-2:])

    @property
    def notice(self) -> Notice | None:
        stream, owner = (
            ("wheels", "the wheels'") if self.sensor == WHEELS else ("imu", f"the {self.sensor}'s")
        )
        if self.silence:
            owner = owner if self.sensor == WHEELS else "the IMU's"
            return Notice(f"silence:{stream}", f"{owner} {self.silence}: going on without them", stream)
        if self.finding is None:
            return None
        problem = f"{owner} {self.finding.subject} {self.finding.fault}, so they are left out"
        return Notice(
            f"{'fault' if self.finding.is_named else 'doubt'}:{self.sensor}",
            f"{problem}: {_REMEDIES[self.sensor]}",
            stream,
        )

    @property
    def _is_new(self) -> bool:
        """While it is, a contradiction without a cause only calls for a longer examination. A short one
        can miss a delay or a wrong mount, which the window would calibrate."""
        return self.needed == LEAST_STEPS and self.finding is None and self._tests <= 2 * LEAST_STEPS

    def admit(self) -> None:
        self.is_admitted, self.finding, self.onset_ns = True, None, None
        self._failures.clear()

    def convict(self, finding: Finding, stamp_ns: int) -> None:
        """A mere suspicion needs more evidence, and a verdict new evidence."""
        if self._is_new and finding.decided and not finding.is_named:
            self.needed *= 2
            return
        self.finding, self.needed = finding, 2 * LEAST_STEPS if finding.decided else LEAST_STEPS
        self.onset_ns = self.since_ns if self.onset_ns is None else self.onset_ns
        self.since_ns = stamp_ns if finding.decided else self.since_ns

    def note_test(self, start_ns: int, *, passed: bool) -> None:
        self._failures.append(0 if passed else start_ns)
        self._tests += 1
        self._probation = max(self._probation - passed, 0)
        if len(failures := list(filter(None, self._failures))) >= LEAST_STEPS:
            self.dismiss(failures[0])

    def is_too_noisy(self, excess: float) -> bool:
        """One that has just failed is likelier still at fault than poor, and gets no allowance."""
        return self.is_admitted and excess > (1.0 if self._probation else _USELESS)

    def failed_with(self, others: Iterable["Trust"]) -> bool:
        """An IMU and wheels share nothing but the camera that tests them, so that is then what has failed."""
        apart = (own.failed_ns for own in others if (own.sensor == WHEELS) != (self.sensor == WHEELS))
        return self.failed_ns is not None and any(
            own is not None and abs(own - self.failed_ns) < _TOGETHER_NS for own in apart
        )

    def dismiss(self, since_ns: int) -> None:
        """It needs twice the evidence each time, so that one that is barely sound does not come and go."""
        if not self._is_new:
            self.since_ns = self.onset_ns = since_ns
            self.finding, self._probation = Finding(Cause(None), decided=True), MOST_STEPS
        self.is_admitted, self.failed_ns, self.needed = False, since_ns, min(2 * self.needed, MOST_STEPS)

    def note_samples(self, stream: SampleLog, stamp_ns: int, *, covered: bool) -> None:
        self._uncovered = 0 if covered else self._uncovered + 1
        if not self._uncovered:
            self.silence, self._heard = "", stream.heard
        elif self._uncovered % LEAST_STEPS == 0:
            behind_s, is_heard = (stamp_ns - stream.latest_ns) / 1e9, stream.heard > self._heard
            if is_heard and not stream.latest_ns:
                self.silence = "stamps are 0, where the camera's clock must stamp them"
            elif stream.heard > self._heard + LEAST_STEPS and abs(behind_s) > LONGEST_GAP_S:
                side = "behind" if behind_s > 0 else "ahead of"
                self.silence = f"stamps are {abs(behind_s):.1f} s {side} the camera's, as if by another clock"
            else:
                self.silence = f"samples have stopped, or are over {LONGEST_GAP_S} s apart"
            self._heard = stream.heard
