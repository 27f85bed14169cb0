"""The shapes that scenes are made of."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Vector = Sequence[float] | np.ndarray


class Shape(enum.IntEnum):
    BOX = 0
    ELLIPSOID = 1
    CYLINDER = 2  # about its own z


def turn(axis: int, angle_rad: float) -> np.ndarray:
    """The rotation about x, y or z."""
    rotation, first, second = np.eye(3), (axis + 1) % 3, (axis + 2) % 3
    rotation[first, first] = rotation[second, second] = np.cos(angle_rad)
    rotation[second, first] = np.sin(angle_rad)
    rotation[first, second] = -rotation[second, first]
    return rotation


@dataclass(frozen=True)
class Solids:
    """N unit shapes, each stretched and placed in a z-up world."""

    axes: np.ndarray  # (N, 3, 3): rows are the solid's axes
    centres: np.ndarray  # (N, 3)
    halves: np.ndarray  # (N, 3): half its extent along each axis, in metres
    shapes: np.ndarray  # (N,) Shape
    finishes: np.ndarray  # (N,): solids with one number share a material

    def __len__(self) -> int:
        return len(self.shapes)

    def seen_from(self, world_from_camera: np.ndarray) -> np.ndarray:
        """(N, 16) float32 rows for renderers: axes, centre, half extents and shape in the camera's frame."""
        rotation, position = world_from_camera[:3, :3], world_from_camera[:3, 3]
        axes = (self.axes.reshape(-1, 3) @ rotation).reshape(-1, 9)
        columns = axes, (self.centres - position) @ rotation, self.halves, self.shapes[:, None]
        return np.concatenate(columns, 1, dtype=np.float32)


class Builder:
    """Collects solids, given in the frame of the object that is being built."""

    def __init__(self) -> None:
        self._rows: list[tuple[np.ndarray, np.ndarray, Vector, Shape, int]] = []
        self._finishes = 0
        self.move_to((0, 0, 0), 0)

    def __len__(self) -> int:
        return len(self._rows)

    def move_to(self, origin: Vector, yaw_rad: float) -> None:
        self._origin, self._rotation = np.array(origin, float), turn(2, yaw_rad)

    def new_finish(self) -> int:
        self._finishes += 1
        return self._finishes - 1

    def add(
        self,
        centre: Vector,
        half: Vector,
        finish: int | None = None,
        shape: Shape = Shape.BOX,
        rotation: np.ndarray | None = None,
    ) -> None:
        axes = self._rotation if rotation is None else self._rotation @ rotation
        placed = self._origin + self._rotation @ centre
        self._rows.append((axes.T, placed, half, shape, self.new_finish() if finish is None else finish))

    def repeat(self, numbers: range, shift: Vector) -> None:
        """Adds copies of earlier solids, shifted in the world."""
        for axes, centre, half, shape, finish in self._rows[numbers.start : numbers.stop]:
            self._rows.append((axes, centre + shift, half, shape, finish))

    def solids(self) -> Solids:
        return Solids(*(np.array(column) for column in zip(*self._rows, strict=True)))
