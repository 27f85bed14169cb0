"""A node's process: start-up, a loop that outlives its callbacks' errors, and a prompt end."""

import gc
import inspect
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import rclpy
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.signals import SignalHandlerOptions

from wam_ros.core.errors import WamError
from wam_ros.core.signals import ending_signals
from wam_ros.ros.health import Health
from wam_ros.ros.interfaces import Interface
from wam_ros.ros.spinner import TURN_EVERY_S, Spinner

T = TypeVar("T")
_END_SIGNALS = ending_signals()
_SIMULATED_TURN_S = 0.02  # the executor takes /clock, without which map to odom gets no new stamp


@contextmanager
def ros_context(ros_args: list[str]) -> Iterator[None]:
    """Inside, the signals that end a process raise KeyboardInterrupt, and ROS still works afterwards."""
    deaf_until = 0.0

    def interrupt(*_: object) -> None:
        nonlocal deaf_until
        if time.monotonic() > deaf_until:  # one Ctrl-C can come twice, and would break off the clean-up
            deaf_until = time.monotonic() + 1.0
            raise KeyboardInterrupt

    for number in _END_SIGNALS:
        signal.signal(number, interrupt)
    try:
        rclpy.init(args=["wam", *ros_args], signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise WamError(f"cannot use {' '.join(ros_args)}: {str(error).split(', at ')[0]}") from error
    try:
        yield
    finally:
        rclpy.shutdown()


def run_node(create: Callable[[], Any], ros_args: list[str], *, finish_callback: bool) -> int:
    """Spins a node that has `health` and `close()` until a signal asks it to end.

    Without `finish_callback` the signal also breaks off whatever the node is doing.
    """
    ending = threading.Event()

    def end(*_: object) -> None:
        again = ending.is_set()  # `ros2 launch` passes on a Ctrl-C that the terminal has already sent
        ending.set()
        if not (again or finish_callback):
            raise KeyboardInterrupt

    # A worker that holds the interpreter for the default 5 ms at each turn would delay every frame.
    sys.setswitchinterval(0.001)
    with ros_context(ros_args):
        node = create()
        gc.freeze()  # or each full collection would go through the libraries and a loaded map
        simulated = node.get_parameter("use_sim_time").value
        spinner = Spinner(node, node.health.report, _SIMULATED_TURN_S if simulated else TURN_EVERY_S)
        with suppress(KeyboardInterrupt):
            for number in _END_SIGNALS:
                signal.signal(number, end)
            while not ending.is_set():
                spinner.spin_once()
        node.close()
        node.destroy_node()
    # Unloading torch would take another second, and nothing is left to save.
    with suppress(OSError):  # the terminal may have gone
        sys.stdout.flush()
    os._exit(0)


def forward_logs(node: Any) -> None:
    """Sends the library's log lines through the node, so that they reach /rosout."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.WARNING:
                node.get_logger().warning(record.getMessage())
            else:
                node.get_logger().info(record.getMessage())

    library = logging.getLogger("wam_ros")
    library.handlers, library.propagate = [Forward()], False


async def result_of(node: Any, work: "Future[T]") -> T:
    """Waits for another thread's work without holding up the executor."""
    done = rclpy.Future(executor=node.executor)

    def finish(_: object) -> None:
        done.set_result(True)
        node.executor.wake()

    work.add_done_callback(finish)
    await done
    return work.result()


def serve(node: Any, health: Health, services: Mapping[str, Interface], owner: object) -> list[Any]:
    """Offers each service through `owner`'s method of its name. Every call is answered.

    A method returns the response's fields. If it raises, the response holds the cause. A coroutine
    lets the node's other callbacks run while it waits.
    """

    def answer_with(method: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
        async def answer(request: Any, response: Any) -> Any:
            try:
                result = method(request)
                fields = {"success": True, **(await result if inspect.isawaitable(result) else result)}
            except Exception as error:
                fields = {"success": False, "message": health.report(error)}
            return type(response)(
                **{name: value for name, value in fields.items() if hasattr(response, name)}
            )

        return answer

    group = ReentrantCallbackGroup()
    return [
        node.create_service(
            service.kind, service.name, answer_with(getattr(owner, name)), callback_group=group
        )
        for name, service in services.items()
    ]
