"""Runs the mapper's jobs in order: on a thread when live, and against a count of frames when offline."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from wam_ros.core.errors import WamError
from wam_ros.frontend.jobs import Failed, Job, NewKeyframe, Refused, Result
from wam_ros.frontend.mapper import Mapper

T = TypeVar("T")
Errand = Generator[None, None, T]  # work for a service, in steps between which keyframes go first

_log = logging.getLogger(__name__)
_STOP_WAIT_S = 1.0


class Worker(Protocol):
    def submit(self, job: Job) -> None: ...

    def tick(self) -> None:
        """Another frame has come."""

    def collect(self, *, wait: bool = False) -> list[Result]:
        """With `wait`, every job so far is finished first."""

    def run(self, errand: Errand[T]) -> "Future[T]": ...

    def close(self, release: Callable[[], None]) -> None:
        """Calls `release` once no job can run any more, which may be after this has returned."""


class DelayedWorker:
    """Repeats exactly what a thread would do whose keyframes took `delay` frames.

    Matching an old keyframe, which is encoded already, takes half as long.
    """

    def __init__(self, mapper: Mapper, delay: int) -> None:
        self._mapper, self._delay = mapper, delay
        self._jobs: deque[Job] = deque()
        self._steps: Iterator[list[Result]] = iter(())
        self._durations: Iterator[float] = iter(())
        self._frame, self._free_at = 0, 0.0
        self._results: list[Result] | None = None  # of the step that ends at `_free_at`

    def submit(self, job: Job) -> None:
        self._jobs.append(job)

    def tick(self) -> None:
        self._frame += 1

    def collect(self, *, wait: bool = False) -> list[Result]:
        results: list[Result] = []
        if self._results is None:
            self._free_at = self._frame
        while wait or self._free_at <= self._frame:
            results += self._results or []
            self._results = next(self._steps, None)
            if self._results is not None:
                self._free_at += next(self._durations, self._delay / 2)
            elif self._jobs:
                job = self._jobs.popleft()
                self._steps = _guarded(self._mapper, job, lambda: _has_keyframe(self._jobs))
                self._durations = iter([self._delay if isinstance(job, NewKeyframe) else 0])
            else:
                break
        return results

    def run(self, errand: Errand[T]) -> "Future[T]":
        future: Future[T] = Future()
        while _step(errand, future):
            pass
        return future

    def close(self, release: Callable[[], None]) -> None:
        self._jobs.clear()
        release()


class ThreadWorker:
    def __init__(self, mapper: Mapper, on_ready: Callable[[], None] | None) -> None:
        self._mapper, self._on_ready = mapper, on_ready
        self._jobs: deque[Job] = deque()
        self._errands: deque[tuple[Errand[Any], Future[Any]]] = deque()
        self._results: deque[Result] = deque()
        self._changed = threading.Condition()
        self._busy = self._closing = False
        self._release: Callable[[], None] = lambda: None
        self._thread = threading.Thread(target=self._serve, name="wam_keyframes", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        with self._changed:
            self._jobs.append(job)
            self._changed.notify_all()

    def tick(self) -> None:
        pass

    def collect(self, *, wait: bool = False) -> list[Result]:
        if wait:
            with self._changed:
                self._changed.wait_for(lambda: self._closing or not (self._jobs or self._busy))
        return [self._results.popleft() for _ in range(len(self._results))]

    def run(self, errand: Errand[T]) -> "Future[T]":
        future: Future[T] = Future()
        with self._changed:
            if self._closing:
                _refuse(future)
            else:
                self._errands.append((errand, future))
                self._changed.notify_all()
        return future

    def close(self, release: Callable[[], None]) -> None:
        """A step cannot be broken off, and with large weights it takes longer than a node may take to end."""
        with self._changed:
            self._closing, self._release = True, release
            self._changed.notify_all()
        self._thread.join(_STOP_WAIT_S)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._closing or self._jobs or self._errands)
                if self._closing:
                    break
                job, self._busy = self._jobs.popleft() if self._jobs else None, True
            if job is not None:
                self._work(job)
            elif not _step(*self._errands[0]):
                self._errands.popleft()
        while self._errands:
            _refuse(self._errands.popleft()[1])
        self._release()

    def _work(self, job: Job) -> None:
        for results in _guarded(self._mapper, job, lambda: _has_keyframe(self._jobs.copy())):
            with (
                self._changed
            ):  # so that whatever `on_ready` wakes may be destroyed once `close` has returned
                if self._closing:
                    return
                self._results.extend(results)
                if results and self._on_ready:
                    self._on_ready()


def _refuse(future: "Future[Any]") -> None:
    future.set_exception(WamError("the front end is shutting down"))


def _has_keyframe(jobs: deque[Job]) -> bool:
    return any(isinstance(job, NewKeyframe) for job in jobs)


def _step(errand: Errand[T], future: "Future[T]") -> bool:
    """Returns whether the errand has more to do."""
    try:
        next(errand)
        return True
    except StopIteration as end:
        future.set_result(end.value)
    except Exception as error:
        future.set_exception(error)
    return False


def _guarded(mapper: Mapper, job: Job, hurried: Callable[[], bool]) -> Iterator[list[Result]]:
    """Whatever goes wrong, a new keyframe is answered, so that odometry never waits for ever."""
    answered = not isinstance(job, NewKeyframe)
    try:
        for results in mapper.run(job, hurried):
            answered = True
            yield results
    except Exception as error:
        _log.debug("a job of the worker failed", exc_info=True)
        failed = Failed.by(error)
        yield [failed] if answered else [failed, Refused(failed.notice)]
