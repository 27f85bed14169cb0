"""Trajectories, and their files in the TUM, KITTI and EuRoC formats."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.geometry import rigid
from wam_ros.io.text import Row, read_rows, read_text

SECOND_NS = 1_000_000_000
_LATEST_S = 9e9  # what int64 nanoseconds hold


@dataclass(frozen=True, eq=False)
class Trajectory:
    stamps_ns: np.ndarray  # (N,) int64; in a KITTI file, which has none, a second for each line
    poses: np.ndarray  # (N, 4, 4) world_from_camera
    stamped: bool = True
    is_of_body: bool = False  # in EuRoC's format, whose poses are the IMU's and not a camera's

    @classmethod
    def from_poses(cls, stamped_poses: Iterable[tuple[int, np.ndarray]]) -> "Trajectory":
        items = list(stamped_poses)
        stamps = np.array([stamp for stamp, _ in items], np.int64)
        return cls(stamps, np.array([pose for _, pose in items], float).reshape(-1, 4, 4))

    def __len__(self) -> int:
        return len(self.poses)

    @property
    def positions(self) -> np.ndarray:
        return self.poses[:, :3, 3]

    @property
    def length(self) -> float:
        return float(np.linalg.norm(np.diff(self.positions, axis=0), axis=1).sum())

    def select(self, indices: np.ndarray) -> "Trajectory":
        return replace(self, stamps_ns=self.stamps_ns[indices], poses=self.poses[indices])

    def in_time_order(self) -> "Trajectory":
        return self.select(np.argsort(self.stamps_ns, kind="stable"))

    def twists(self, indices: Sequence[int]) -> np.ndarray:
        """(N, 6) [angular, linear] per second in the camera's frame, from the poses on either side."""
        twists = np.zeros((len(indices), 6))
        for twist, index in zip(twists, indices, strict=True):
            before, after = max(index - 1, 0), min(index + 1, len(self) - 1)
            back, ahead = (
                rigid.to_vector(rigid.invert(self.poses[index]) @ self.poses[n]) for n in (before, after)
            )
            if (span_ns := self.stamps_ns[after] - self.stamps_ns[before]) > 0:
                twist[:] = (ahead - back) * SECOND_NS / span_ns
        return twists

    def at(self, stamp_ns: int, max_gap_ns: int = SECOND_NS // 5) -> np.ndarray | None:
        """The pose interpolated at a stamp; None outside the trajectory or in a gap. Needs time order."""
        after = int(np.searchsorted(self.stamps_ns, stamp_ns))
        near = [i for i in (after, after - 1) if 0 <= i < len(self)]
        for index in near:
            if abs(self.stamps_ns[index] - stamp_ns) <= SECOND_NS // 1000:
                return self.poses[index]
        if len(near) < 2 or (gap := self.stamps_ns[after] - self.stamps_ns[after - 1]) > max_gap_ns:
            return None
        step = rigid.to_vector(rigid.invert(self.poses[after - 1]) @ self.poses[after])
        return self.poses[after - 1] @ rigid.from_vector(step * (stamp_ns - self.stamps_ns[after - 1]) / gap)


def nearest_stamps(ordered: Sequence[int] | np.ndarray, wanted: Sequence[int] | np.ndarray) -> np.ndarray:
    """For each wanted stamp, the index of the nearest in `ordered`; the earlier of two equally near."""
    have, want = np.asarray(ordered, np.int64), np.asarray(wanted, np.int64)
    after = np.minimum(np.searchsorted(have, want), len(have) - 1)
    before = np.maximum(after - 1, 0)
    return np.where(np.abs(have[before] - want) <= np.abs(have[after] - want), before, after)


def parse_stamp_ns(row: Row, unit_ns: int = SECOND_NS) -> int:
    """A row's first field, without the rounding of a float."""
    if abs(row.numbers(0, 1)[0]) * unit_ns > _LATEST_S * SECOND_NS:
        unit = "seconds" if unit_ns == SECOND_NS else "nanoseconds"
        raise WamError(f"{row.where}: {row.fields[0]} is too large for a stamp in {unit}")
    return round(Decimal(row.fields[0]) * unit_ns)


def read_trajectory(path: Path) -> Trajectory:
    """Tells the format by the first pose: a matrix is KITTI's or Replica's, and nanoseconds are EuRoC's."""
    rows = read_rows(path)
    if not rows:
        raise WamError(f"{path}: no poses in it")
    count = len(rows[0].fields)
    for row in rows:
        if len(row.fields) != count or not (count in (8, 12) or count >= 16):
            expected = "8 (TUM), 12 (KITTI), 16 (Replica) or 17 (EuRoC)" if row is rows[0] else str(count)
            raise WamError(f"{row.where}: {len(row.fields)} fields, where a pose has {expected}")
    if count in (12, 16):
        return _kitti(rows)
    values = np.array([row.numbers(0, 8) for row in rows])
    head = read_text(path)[:2000]
    in_ns = values[0, 0] > _LATEST_S or ("[ns]" in head.lower() and rows[0].fields[0].isdigit())
    is_euroc = count >= 17 or (path.suffix.lower() == ".csv" and in_ns)
    xyzw = values[:, [5, 6, 7, 4]] if is_euroc or _names_w_first(head) else values[:, 4:]
    _refuse_first(rows, np.abs(np.linalg.norm(xyzw, axis=1) - 1) > 0.1, "the quaternion's length is not 1")
    poses = np.array(list(map(rigid.from_quaternion, values[:, 1:4], xyzw)))
    stamps = np.array([parse_stamp_ns(row, 1 if is_euroc else SECOND_NS) for row in rows])
    return Trajectory(stamps, poses, is_of_body=bool(is_euroc))


def write_tum(path: Path, trajectory: Trajectory) -> None:
    lines = ["# timestamp tx ty tz qx qy qz qw"]
    for stamp, pose in zip(trajectory.stamps_ns.tolist(), trajectory.poses, strict=True):
        values = " ".join(f"{value:.9f}" for value in (*pose[:3, 3], *rigid.to_quaternion(pose)))
        lines.append(f"{Decimal(stamp) / SECOND_NS:.9f} {values}")
    path.write_text("\n".join(lines) + "\n")


def write_kitti(path: Path, trajectory: Trajectory) -> None:
    np.savetxt(path, trajectory.poses[:, :3].reshape(-1, 12), fmt="%.9e")


def _names_w_first(head: str) -> bool:
    """Whether the file's own column names put the quaternion in another order than TUM's."""
    return bool(re.search(r"\bq_?w\W+q_?x\b", head, re.IGNORECASE))


def _kitti(rows: list[Row]) -> Trajectory:
    poses = np.tile(np.eye(4), (len(rows), 1, 1))
    poses[:, :3] = [row.numbers(0, 12).reshape(3, 4) for row in rows]
    if len(rows[0].fields) == 16:
        last_rows = np.array([row.numbers(12, 4) for row in rows])
        _refuse_first(rows, np.abs(last_rows - poses[:, 3]).max(axis=1) > 1e-6, "not a row-major 4x4 pose")
    squares = poses[:, :3, :3] @ poses[:, :3, :3].transpose(0, 2, 1)
    _refuse_first(rows, np.abs(squares - np.eye(3)).max(axis=(1, 2)) > 0.05, "not a row-major 3x4 pose")
    return Trajectory(np.arange(len(rows)) * SECOND_NS, poses, stamped=False)


def _refuse_first(rows: list[Row], wrong: np.ndarray, problem: str) -> None:
    if wrong.any():
        raise WamError(f"{rows[int(np.argmax(wrong))].where}: {problem}")
