"""Runs keyframe jobs: on a thread when live, and at once but with results held back when offline."""

import logging
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Protocol, TypeVar

from wam_ros.frontend.jobs import Failed, Job, Linked, Result
from wam_ros.frontend.mapper import Mapper

T = TypeVar("T")

_log = logging.getLogger(__name__)
_MOST_PENDING = 3
_STOP_WAIT_S = 1.0


class Worker(Protocol):
    @property
    def busy(self) -> bool: ...

    @property
    def full(self) -> bool: ...

    def submit(self, job: Job) -> None: ...

    def tick(self) -> None:
        """Another frame has come."""

    def collect(self, *, wait: bool = False) -> list[Result]: ...

    def call(self, function: Callable[[], T]) -> T:
        """Runs `function` where it cannot disturb a job."""

    def close(self) -> None: ...


class DelayedWorker:
    """Repeats exactly: each result appears `delay` frames after its job was submitted."""

    full = False

    def __init__(self, mapper: Mapper, delay: int) -> None:
        self._mapper, self._delay, self._frame = mapper, delay, 0
        self._results: deque[tuple[int, Result]] = deque()

    @property
    def busy(self) -> bool:
        return bool(self._results)

    def submit(self, job: Job) -> None:
        self._results.extend(
            (self._frame + self._delay, r) for r in _guarded(self._mapper, job, lambda: False)
        )

    def tick(self) -> None:
        self._frame += 1

    def collect(self, *, wait: bool = False) -> list[Result]:
        results = []
        while self._results and (wait or self._results[0][0] <= self._frame):
            results.append(self._results.popleft()[1])
        return results

    def call(self, function: Callable[[], T]) -> T:
        return function()

    def close(self) -> None:
        self._results.clear()


class ThreadWorker:
    def __init__(self, mapper: Mapper, on_ready: Callable[[], None] | None) -> None:
        self._mapper, self._on_ready = mapper, on_ready
        self._tasks: queue.Queue[Callable[[], None] | None] = queue.Queue()
        self._results: deque[Result] = deque()
        self._unlinked, self._closing = 0, False
        self._thread = threading.Thread(target=self._serve, name="wam_keyframes", daemon=True)
        self._thread.start()

    @property
    def busy(self) -> bool:
        """The search for loops does not count: it gives way to a new job."""
        return self._unlinked > 0

    @property
    def full(self) -> bool:
        return self._unlinked >= _MOST_PENDING

    def submit(self, job: Job) -> None:
        self._unlinked += 1
        self._tasks.put(partial(self._run, job))

    def tick(self) -> None:
        pass

    def collect(self, *, wait: bool = False) -> list[Result]:
        if wait and not self._closing:
            self._tasks.join()
        results = [self._results.popleft() for _ in range(len(self._results))]
        self._unlinked -= sum(isinstance(result, Linked) for result in results)
        return results

    def call(self, function: Callable[[], T]) -> T:
        future: Future[T] = Future()

        def task() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

        self._tasks.put(task)
        return future.result()

    def close(self) -> None:
        self._closing = True
        self._tasks.put(None)
        self._thread.join(_STOP_WAIT_S)

    def _serve(self) -> None:
        while (task := self._tasks.get()) and not self._closing:
            try:
                task()
            finally:
                self._tasks.task_done()

    def _run(self, job: Job) -> None:
        for result in _guarded(self._mapper, job, lambda: not self._tasks.empty()):
            if self._closing:
                return
            self._results.append(result)
            if self._on_ready:
                self._on_ready()


def _guarded(mapper: Mapper, job: Job, hurried: Callable[[], bool]) -> Iterator[Result]:
    """Whatever goes wrong, the job yields exactly one `Linked`, so that odometry never waits for ever."""
    linked = False
    try:
        for result in mapper.run(job, hurried):
            linked = True
            yield result
    except Exception as error:
        _log.debug("keyframe %d failed", job.id, exc_info=True)
        yield Failed(" ".join(f"{type(error).__name__}: {error}".split()))
        if not linked:
            yield Linked(job, pose=job.tracked_pose())
