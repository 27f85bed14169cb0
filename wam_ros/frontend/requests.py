"""What the tracking thread asks of the worker. One keyframe is with it at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from wam_ros.frontend.jobs import Flanking, Job, NewKeyframe, Recentre, SideView
from wam_ros.geometry.rigid import invert
from wam_ros.sensors.frame_set import FrameSet
from wam_ros.tracking.tracker import Tracked


class Purpose(Enum):
    MAP = auto()  # the frame's pose is out, and later frames are tracked meanwhile
    PLACE = auto()  # the frame waits for its pose, and later frames behind it
    HAND_OVER = auto()  # the frame's pose is out, and later frames wait to be tracked in another camera


@dataclass(frozen=True, eq=False)
class Request:
    job: NewKeyframe
    purpose: Purpose
    frames: FrameSet


class Requests:
    def __init__(self, first_id: int, submit: Callable[[Job], None]) -> None:
        self.next_id, self._submit = first_id, submit
        self.pending: Request | None = None
        self.centre = 0  # the keyframe that the latest local map was asked for
        self._turn = 0

    def ask(
        self,
        job: NewKeyframe,
        purpose: Purpose,
        frames: FrameSet,
        tracked: Mapping[str, Tracked] | None = None,
    ) -> None:
        """The job's id is `next_id`.

        With depth, a rig's other cameras all add a view to the window, with what was `tracked` in them.
        They take turns to add a keyframe for loops."""
        others = [each for each in frames.cameras.values() if each.frame is not job.frame]
        self.next_id += 1
        if purpose is Purpose.MAP and others and job.frame.metric:
            self._turn += 1
            other, own = others[self._turn % len(others)], frames.cameras[job.frame.frame_id]
            side = SideView(
                self.next_id, other.frame, invert(own.first_from_camera) @ other.first_from_camera
            )
            job, self.next_id = replace(job, side=side), self.next_id + 1
        if others and job.frame.metric:
            own = frames.cameras[job.frame.frame_id]
            flanks = (
                Flanking(
                    each.frame,
                    invert(own.first_from_camera) @ each.first_from_camera,
                    each.skew_s - own.skew_s,
                    (tracked or {}).get(name),
                )
                for name, each in frames.cameras.items()
                if each is not own and frames.seeing(name)
            )
            job = replace(job, flanks=tuple(flanks))
        self.pending = Request(job, purpose, frames)
        self._submit(job)

    def answered(self) -> Request:
        assert self.pending is not None
        request, self.pending = self.pending, None
        return request

    def recentre(self, keyframe: int) -> None:
        if keyframe != self.centre and not self.pending:
            self.centre = keyframe
            self._submit(Recentre(keyframe))
