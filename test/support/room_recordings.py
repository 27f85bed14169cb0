"""A flight through a generated room, written to disk as other people's software would write it."""

import pickle
from functools import cache

import cv2
import h5py
import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from wam_ros.scenes import World, loop_pose

SIZE = (320, 240)
INTRINSICS = (250.0, 252.0, 158.0, 121.0)
K = np.array([[250.0, 0, 158], [0, 252, 121], [0, 0, 1]])
BASELINE_M = 0.15
START_NS, PERIOD_NS = 1_700_000_000_000_000_000, 200_000_000


def pose(rotation_deg=(0, 0, 0), translation=(0, 0, 0)):
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = Rotation.from_rotvec(np.radians(rotation_deg)).as_matrix(), translation
    return result


def stamp(index):
    return START_NS + index * PERIOD_NS


def truth(index):
    """10 cm and 6° a frame; the circle closes at frame 60."""
    return loop_pose(index * PERIOD_NS / 1e9)


@cache
def world():
    return World.room(0)


@cache
def view(index, right=False):
    return world().render(truth(index) @ pose(translation=(right * BASELINE_M, 0, 0)), INTRINSICS, SIZE)


def through_lens(world_from_camera, model, distortion):
    """(image, depth) of a camera with K and this lens, by OpenCV's own model of it."""
    wide = world().render(world_from_camera, (300, 300, 319.5, 239.5), (640, 480))
    pixels = np.indices(SIZE[::-1])[::-1].reshape(2, -1).T[:, None].astype(float)
    undistort = cv2.fisheye.undistortPoints if model == "equidistant" else cv2.undistortPoints
    lookup = (undistort(pixels, K, np.array(distortion, float)) * 300 + (319.5, 239.5)).astype(np.float32)
    lookup = lookup.reshape(*SIZE[::-1], 2)
    return tuple(cv2.remap(plane, lookup, None, cv2.INTER_LINEAR) for plane in (wide.image, wide.depth_m))


def millimetres(depth_m, per_metre=1000):
    return np.rint(np.nan_to_num(depth_m) * per_metre).astype(np.uint16)


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), pixels[..., ::-1] if pixels.ndim == 3 else pixels)


def seconds(stamp_ns):
    return f"{stamp_ns // 10**9}.{stamp_ns % 10**9:09d}"


def numbers(values, separator=" "):
    return separator.join(f"{value:.9g}" for value in np.ravel(values))


def tum_line(stamp_ns, matrix):
    return (
        f"{seconds(stamp_ns)} {numbers([*matrix[:3, 3], *Rotation.from_matrix(matrix[:3, :3]).as_quat()])}\n"
    )


def write_calibration(path, distortion=(0, 0, 0, 0, 0)):
    fields = {
        "image_width": SIZE[0],
        "image_height": SIZE[1],
        "camera_matrix": {"rows": 3, "cols": 3, "data": K.ravel().tolist()},
        "distortion_model": "plumb_bob",
        "distortion_coefficients": {"rows": 1, "cols": 5, "data": list(distortion)},
    }
    path.write_text(yaml.safe_dump(fields))
    return path


def write_tum_folder(root, indices, distortion=None):
    """Depth is stamped 5 ms after colour."""
    lists = {"rgb": "# colour\n", "depth": "# depth\n", "groundtruth": "# timestamp tx ty tz qx qy qz qw\n"}
    for index in indices:
        plain = view(index).image, view(index).depth_m
        image, depth_m = through_lens(truth(index), "plumb_bob", distortion) if distortion else plain
        for name, pixels, late_ns in (("rgb", image, 0), ("depth", millimetres(depth_m, 5000), 5_000_000)):
            time = seconds(stamp(index) + late_ns)
            save_image(root / f"{name}/{time}.png", pixels)
            lists[name] += f"{time} {name}/{time}.png\n"
        lists["groundtruth"] += tum_line(stamp(index), truth(index))
    for name, text in lists.items():
        (root / f"{name}.txt").write_text(text)
    write_calibration(root / "camera.yaml", distortion or (0, 0, 0, 0, 0))
    return root


def write_kitti_folder(root, count):
    for index in range(count):
        for side in (0, 1):
            save_image(root / f"image_{side}/{index:06d}.png", view(index, bool(side)).image[..., 1])
    projections = [np.column_stack([K, (-side * K[0, 0] * BASELINE_M, 0, 0)]) for side in (0, 1)]
    (root / "calib.txt").write_text("".join(f"P{n}: {numbers(p)}\n" for n, p in enumerate(projections)))
    (root / "times.txt").write_text("".join(f"{index * 0.2:e}\n" for index in range(count)))
    poses = (np.linalg.inv(truth(0)) @ truth(index) for index in range(count))
    (root / "poses.txt").write_text("".join(f"{numbers(matrix[:3])}\n" for matrix in poses))
    return root


def write_euroc_folder(root, count):
    """The ground truth is of a body that the cameras are mounted on."""
    body_from_left, lines = pose((10, -20, 90), (0.02, -0.06, 0.01)), "#timestamp, p_RS_R_x [m], ...\n"
    for side in (0, 1):
        folder = root / f"mav0/cam{side}"
        for index in range(count):
            save_image(folder / f"data/{stamp(index)}.png", view(index, bool(side)).image[..., 1])
        rows = "".join(f"{stamp(index)},{stamp(index)}.png\r\n" for index in range(count))
        (folder / "data.csv").write_text(f"#timestamp [ns],filename\r\n{rows}")
        mount = body_from_left @ pose(translation=(side * BASELINE_M, 0, 0))
        (folder / "sensor.yaml").write_text(
            f"%YAML:1.0\nT_BS:\n  cols: 4\n  rows: 4\n  data: [{numbers(mount, ', ')}]\n"
            f"resolution: {list(SIZE)}\ncamera_model: pinhole\nintrinsics: {list(INTRINSICS)} # fu, fv\n"
            "distortion_model: radial-tangential\ndistortion_coefficients: [0, 0, 0, 0]\n"
        )
    for index in range(count):
        body = truth(index) @ np.linalg.inv(body_from_left)
        wxyz = np.roll(Rotation.from_matrix(body[:3, :3]).as_quat(), 1)
        lines += f"{stamp(index)},{numbers([*body[:3, 3], *wxyz, *[0] * 9], ',')}\n"
    (root / "mav0/state_groundtruth_estimate0").mkdir()
    (root / "mav0/state_groundtruth_estimate0/data.csv").write_text(lines)
    return root


def write_video(path, count):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 5.0, SIZE)
    for index in range(count):
        writer.write(np.ascontiguousarray(view(index).image[..., ::-1]))
    writer.release()
    return path


def write_megadepth_scene(images, file, indices, archive=False):
    """A scene file, and its images and depth below `images`. Each view is paired with the next two."""
    names = [f"Undistorted_SfM/{file.stem}/images/{index}.jpg" for index in indices]
    depths = [f"phoenix/S6/zl548/MegaDepth_v1/{file.stem}/dense0/depths/{index}.h5" for index in indices]
    for index, name, depth in zip(indices, names, depths, strict=True):
        save_image(images / name, view(index).image)
        (images / depth).parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(images / depth, "w") as stored:
            stored["depth"] = np.nan_to_num(view(index).depth_m)

    def objects(items):
        return np.array([*items, None], dtype=object)  # real files also hold images that no pair uses

    count, colmap_k = len(indices), K + np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
    pairs = [((i, i + gap), 0.8 / gap, np.zeros(4)) for gap in (1, 2) for i in range(count - gap)]
    fields = {
        "image_paths": objects(names),
        "depth_paths": objects(depths),
        "intrinsics": objects([colmap_k] * count),
        "poses": objects(np.linalg.inv(truth(index)) for index in indices),
        "pair_infos": np.array(pairs, dtype=object),
    }
    file.parent.mkdir(parents=True, exist_ok=True)
    if archive:
        np.savez(file, **fields)
    else:
        file.write_bytes(pickle.dumps(fields))
