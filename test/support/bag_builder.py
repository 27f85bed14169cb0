"""Camera messages and bags, built with rosbags alone so that they do not depend on the code under test."""

from functools import cache

import numpy as np
from room_recordings import SIZE, K, millimetres, stamp, view
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

FRAME = "camera_optical"


class Messages:
    def __init__(self, ros1=False):
        self.ros1, self.store = ros1, get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
        if ros1:
            definition = "geometry_msgs/TransformStamped[] transforms"
            self.store.register(get_types_from_msg(definition, "tf2_msgs/msg/TFMessage"))

    def make(self, kind, *values, **fields):
        return self.store.types[kind.replace("/", "/msg/")](*values, **fields)

    def header(self, stamp_ns, frame):
        time = self.make("builtin_interfaces/Time", *divmod(stamp_ns, 10**9))
        return self.make("std_msgs/Header", *[0] * self.ros1, time, frame)

    def image(self, stamp_ns, pixels, encoding=None, frame=FRAME, padding=0):
        plain = {"u1": "rgb8" if pixels.ndim == 3 else "mono8", "u2": "16UC1", "f4": "32FC1"}
        rows = np.pad(
            np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8), [(0, 0), (0, padding)]
        )
        layout = encoding or plain[pixels.dtype.str[1:]], int(pixels.dtype.str[0] == ">"), rows.shape[1]
        return self.make(
            "sensor_msgs/Image", self.header(stamp_ns, frame), *pixels.shape[:2], *layout, rows.ravel()
        )

    def compressed(self, stamp_ns, content, file_format, frame=FRAME):
        data = np.frombuffer(bytes(content), np.uint8)
        return self.make("sensor_msgs/CompressedImage", self.header(stamp_ns, frame), file_format, data)

    def info(
        self,
        stamp_ns=0,
        frame=FRAME,
        *,
        size=SIZE,
        k=K,
        model="plumb_bob",
        d=(),
        r=None,
        p=None,
        tx=0.0,
        binning=(0, 0),
        roi=(0, 0, 0, 0),
    ):
        projection = np.column_stack([k, (tx, 0, 0)]) if p is None else p
        matrices = [np.array(m, float).ravel() for m in (d, k, np.eye(3) if r is None else r, projection)]
        region = self.make("sensor_msgs/RegionOfInterest", roi[0], roi[1], roi[3], roi[2], False)
        header = self.header(stamp_ns, frame)
        return self.make("sensor_msgs/CameraInfo", header, *size[::-1], model, *matrices, *binning, region)

    def tf(self, parent, child, matrix):
        translation = self.make("geometry_msgs/Vector3", *matrix[:3, 3])
        transform = self.make("geometry_msgs/Transform", translation, self._quaternion(matrix))
        link = self.make("geometry_msgs/TransformStamped", self.header(0, parent), child, transform)
        return self.make("tf2_msgs/TFMessage", [link])

    def pose(self, stamp_ns, matrix):
        pose = self.make(
            "geometry_msgs/Pose", self.make("geometry_msgs/Point", *matrix[:3, 3]), self._quaternion(matrix)
        )
        return self.make("geometry_msgs/PoseStamped", self.header(stamp_ns, "world"), pose)

    def imu(self, stamp_ns, turn, acceleration, frame="imu", unmeasured=""):
        """`unmeasured` is "turn" or "acceleration", to mark as REP 145 does."""
        fields = [self._quaternion(np.eye(4)), -np.eye(1, 9)[0]]
        for name, values in (("turn", turn), ("acceleration", acceleration)):
            fields += [self.make("geometry_msgs/Vector3", *values), -np.eye(1, 9)[0] * (name == unmeasured)]
        return self.make("sensor_msgs/Imu", self.header(stamp_ns, frame), *fields)

    def odometry(self, stamp_ns, matrix, child="base_link", linear=(0, 0, 0), angular=(0, 0, 0)):
        pose = self.make("geometry_msgs/PoseWithCovariance", self.pose(0, matrix).pose, np.zeros(36))
        twist = self.make(
            "geometry_msgs/Twist", *(self.make("geometry_msgs/Vector3", *v) for v in (linear, angular))
        )
        twist = self.make("geometry_msgs/TwistWithCovariance", twist, np.zeros(36))
        return self.make("nav_msgs/Odometry", self.header(stamp_ns, "odom"), child, pose, twist)

    def rgbd(self, count):
        """The (topic, message) records of a well-behaved RGB-D camera."""
        return [
            record
            for index in range(count)
            for record in [
                ("/camera/color/camera_info", self.info(stamp(index))),
                ("/camera/color/image_raw", self.image(stamp(index), view(index).image)),
                ("/camera/depth/image_raw", self.image(stamp(index), millimetres(view(index).depth_m))),
            ]
        ]

    def write(self, path, records, storage="mcap", compression=None):
        """Records are logged in the order given. A ROS 2 bag is a folder."""
        if self.ros1:
            writer, serialize = rosbag1.Writer(path), self.store.serialize_ros1
            if compression:
                writer.set_compression(writer.CompressionFormat[compression])
        else:
            writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
            serialize = self.store.serialize_cdr
            if compression:
                writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
        connections = {}
        with writer:
            for time, (topic, message) in enumerate(records, stamp(0)):
                if topic not in connections:
                    connections[topic] = writer.add_connection(
                        topic, message.__msgtype__, typestore=self.store
                    )
                writer.write(connections[topic], time, serialize(message, message.__msgtype__))
        return path

    def _quaternion(self, matrix):
        return self.make("geometry_msgs/Quaternion", *Rotation.from_matrix(matrix[:3, :3]).as_quat())


@cache
def ros1_messages():
    return Messages(ros1=True)


MESSAGES = Messages()
