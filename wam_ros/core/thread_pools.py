"""Keeps the libraries' thread pools from spinning beside SLAM, and leaves them as they were.

The matrices and images are too small for a second thread, and one that spins while it waits takes a core from
the robot's other programs. Where the user has set one of these variables, that setting holds.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_BLAS, _OPENCV, _WAITING = "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "OMP_WAIT_POLICY"


def limit_whole_process() -> None:
    """For a process of our own. The libraries read these when they load."""
    for name, value in {_BLAS: "1", _OPENCV: "1", _WAITING: "PASSIVE"}.items():
        os.environ.setdefault(name, value)


@contextmanager
def loading_passive_openmp() -> Iterator[None]:
    """OpenMP reads its policy once, so this holds only if it is loaded inside the block."""
    with ExitStack() as stack:
        if _WAITING not in os.environ:
            os.environ[_WAITING] = "PASSIVE"
            stack.callback(os.environ.pop, _WAITING, None)
        yield


class SingleThreaded:
    """Inside a `with` block, BLAS and OpenCV use one thread. Make it after they have been loaded.

    Their limits belong to the process, so they are restored when the last block of any thread ends.
    """

    _lock, _inside, _restore = threading.Lock(), 0, ExitStack()

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController

        self._blas = ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        import cv2  # not above, since `limit_whole_process` must come first

        with self._lock:
            if not SingleThreaded._inside:
                if _BLAS not in os.environ:
                    self._restore.enter_context(self._blas.limit(limits=1))
                if _OPENCV not in os.environ:
                    self._restore.callback(cv2.setNumThreads, cv2.getNumThreads())
                    cv2.setNumThreads(1)
            SingleThreaded._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            SingleThreaded._inside -= 1
            if not SingleThreaded._inside:
                self._restore.close()
