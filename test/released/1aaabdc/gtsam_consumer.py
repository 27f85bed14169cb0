"""A whole back end for a stereo or RGB-D wam_frontend: iSAM2 over its keyframes and relative poses."""

import contextlib

import gtsam
import numpy as np
import rclpy
from rclpy.executors import ExternalShutdownException

from wam_ros.msg import Keyframe, RelativePose

isam, waiting = gtsam.ISAM2(), []


def to_gtsam(pose):
    p, q = pose.position, pose.orientation
    return gtsam.Pose3(gtsam.Rot3.Quaternion(q.w, q.x, q.y, q.z), [p.x, p.y, p.z])


def on_keyframe(message):
    graph, values, pose = gtsam.NonlinearFactorGraph(), gtsam.Values(), to_gtsam(message.odometry)
    # The first keyframe fixes the map. The others' weak priors only hold them until their edges come.
    sigma = 100.0 if isam.size() else 1e-3
    graph.add(gtsam.PriorFactorPose3(message.id, pose, gtsam.noiseModel.Isotropic.Sigma(6, sigma)))
    values.insert(message.id, pose)
    isam.update(graph, values)
    add_edges()


def add_edges(*arrived):
    waiting.extend(edge for edge in arrived if edge.scale == RelativePose.SCALE_METRIC)
    for edge in [e for e in waiting if isam.valueExists(e.keyframe0) and isam.valueExists(e.keyframe1)]:
        waiting.remove(edge)
        measured = to_gtsam(edge.pose.pose)
        # ROS orders [translation, rotation] about fixed axes; GTSAM [rotation, translation] on the right.
        jacobian = np.kron([[0, 1], [1, 0]], measured.rotation().matrix())
        covariance = jacobian.T @ np.reshape(edge.pose.covariance, (6, 6)) @ jacobian
        noise = gtsam.noiseModel.Gaussian.Covariance(covariance + 1e-6 * np.eye(6))
        if edge.kind == RelativePose.KIND_LOOP:
            noise = gtsam.noiseModel.Robust.Create(gtsam.noiseModel.mEstimator.Huber.Create(4.0), noise)
        graph = gtsam.NonlinearFactorGraph()
        graph.add(gtsam.BetweenFactorPose3(edge.keyframe0, edge.keyframe1, measured, noise))
        isam.update(graph, gtsam.Values())
        x, y, z = isam.calculateEstimatePose3(edge.keyframe1).translation()
        print(f"keyframe {edge.keyframe1} is at {x:.3f} {y:.3f} {z:.3f}", flush=True)


rclpy.init()
node = rclpy.create_node("gtsam_consumer")
node.create_subscription(Keyframe, "wam_frontend/keyframes", on_keyframe, 100)
node.create_subscription(RelativePose, "wam_frontend/relative_pose", add_edges, 100)
with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
    rclpy.spin(node)
