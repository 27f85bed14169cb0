"""config/fastdds_robot.xml opens the network only where ROS would. Nodes run in a network namespace."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from wam_ros.core.share import share_directory

PROFILE = share_directory() / "config/fastdds_robot.xml"
NAMES = {"": "http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles"}
PRIVATE = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec"]
# A cable whose both ends are in the namespace stands in for the LAN.
SET_UP = """
PATH=$PATH:/usr/sbin; mount -t tmpfs none /dev/shm; ip link set lo up; ip link add lan type veth peer name far
ip address add 192.0.2.1/24 dev lan; ip link set lan up; ip link set far up; exec "$0" "$@"
"""
NODE = """
import json, psutil, rclpy
rclpy.init()
node, process = rclpy.create_node("camera"), psutil.Process()
print(json.dumps([sorted({own.laddr.ip for own in process.net_connections("udp")}),
                  max(own.size for own in process.memory_maps() if own.path.startswith("/dev/shm"))]))
"""


def as_humble_localhost_only(path):
    """What Humble's rmw_fastrtps makes of the profile (create_participant, in participant.cpp)."""
    ElementTree.register_namespace("", NAMES[""])
    tree = ElementTree.parse(PROFILE)
    loopback = (
        f"<transport_descriptor xmlns='{NAMES['']}'><transport_id>loopback</transport_id><type>UDPv4</type>"
        "<interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList></transport_descriptor>"
    )
    tree.find("transport_descriptors", NAMES).append(ElementTree.fromstring(loopback))
    tree.find(".//useBuiltinTransports", NAMES).text = "false"
    ElementTree.SubElement(tree.find(".//userTransports", NAMES), "transport_id").text = "loopback"
    tree.write(path)
    return path


def opened(profile):
    """The addresses of a node's sockets, and the size of its largest shared memory."""
    if subprocess.run([*PRIVATE, SET_UP, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a network namespace")
    others = {name: value for name, value in os.environ.items() if not name.startswith(("ROS_", "FAST"))}
    environment = others | {
        "FASTRTPS_DEFAULT_PROFILES_FILE": str(profile),
        "RMW_IMPLEMENTATION": "rmw_fastrtps_cpp",
    }
    done = subprocess.run(
        [*PRIVATE, SET_UP, sys.executable, "-c", NODE], env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_it_names_no_transport_that_ros_could_not_switch_off():
    assert {kind.text for kind in ElementTree.parse(PROFILE).iterfind(".//type", NAMES)} == {"SHM"}


def test_a_private_robot_on_humble_has_no_socket_on_the_network(tmp_path):
    addresses, shared_bytes = opened(as_humble_localhost_only(tmp_path / "profile.xml"))
    assert set(addresses) <= {"127.0.0.1", "239.255.0.1"} and shared_bytes > 16e6


def test_any_other_robot_still_reaches_the_network():
    addresses, shared_bytes = opened(PROFILE)
    assert "192.0.2.1" in addresses and shared_bytes > 16e6
