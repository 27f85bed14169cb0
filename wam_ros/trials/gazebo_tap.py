"""Copies the topics of a bridge configuration between Gazebo and this process's pipes.

The Python of Gazebo 10 or later runs this file, and has neither wam_ros nor rclpy. Messages cross as
plain dictionaries: pickled on stdout, and as lines of JSON on stdin.
"""

import importlib
import json
import pickle
import re
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any


def _message_class(type_name: str) -> Any:
    name = type_name.rpartition(".")[2]
    file = re.sub("(?<=[a-z])([A-Z])", r"_\1", name).lower()
    return getattr(importlib.import_module(f"gz.msgs.{file}_pb2"), name)


def _plain(value: Any) -> Any:
    if isinstance(value, bool | int | float | str | bytes):
        return value
    if hasattr(value, "ListFields"):
        return {field.name: _plain(content) for field, content in value.ListFields()}
    return [_plain(item) for item in value]


def _forward(topic: str, lock: threading.Lock) -> Callable[[Any], None]:
    def write(message: Any) -> None:
        with lock:
            pickle.dump((topic, _plain(message)), sys.stdout.buffer, protocol=4)
            sys.stdout.buffer.flush()

    return write


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    node = importlib.import_module("gz.transport").Node()
    lock = threading.Lock()
    publishers = {}
    for entry in json.loads(sys.argv[1]):
        kind, topic = _message_class(entry["gz_type_name"]), entry["ros_topic_name"]
        if entry["direction"] == "GZ_TO_ROS":
            node.subscribe(kind, entry["gz_topic_name"], _forward(topic, lock))
        else:
            publishers[topic] = kind, node.advertise(entry["gz_topic_name"], kind)
    for line in sys.stdin:
        topic, fields = json.loads(line)
        kind, publisher = publishers[topic]
        publisher.publish(kind(**fields))


if __name__ == "__main__":
    main()
