"""Renders solids in torch, on any device. It is the twin of kernels/render.c, and is tested against it."""

import numpy as np
import torch
from torch import Tensor

from wam_ros.scenes.renderer import FAR_M, Intrinsics
from wam_ros.scenes.solids import Shape
from wam_ros.scenes.textures import LEVELS, SIDE, TEXTURE_BYTES

_NEAR_M = 0.05
_ROUND_AXES = {Shape.BOX: 0, Shape.ELLIPSOID: 3, Shape.CYLINDER: 2}
_ELEMENTS = 2**24  # rays times solids, at once


def _in_view(solids: np.ndarray, camera: Intrinsics, size: tuple[int, int]) -> np.ndarray:
    """Which solids reach into the camera's pyramid."""
    fx, fy, cx, cy = camera
    inwards = np.array([[fx, 0, cx + 1], [-fx, 0, size[0] - cx], [0, fy, cy + 1], [0, -fy, size[1] - cy]]).T
    reach = (np.abs(solids[:, :9].reshape(-1, 3, 3) @ inwards) * solids[:, 12:15, None]).sum(1)
    return (solids[:, 9:12] @ inwards + reach > 0).all(1)


def _rays(camera: Intrinsics, size: tuple[int, int], device: torch.device) -> Tensor:
    """(h·w, 3), each with z = 1."""
    fx, fy, cx, cy = camera
    x, y = torch.meshgrid(*(torch.arange(side, device=device) for side in size), indexing="xy")
    return torch.stack([(x - cx) / fx, (y - cy) / fy, torch.ones_like(x)], -1).view(-1, 3)


def _entry_depths(solids: Tensor, rays: Tensor, round_axes: int) -> Tensor:
    """(solids, rays). A unit shape is round in its first axes and a slab in the rest."""
    to_unit = solids[:, :9].view(-1, 3, 3) / solids[:, 12:15, None]
    origin, direction = -to_unit @ solids[:, 9:12, None], to_unit @ rays.T
    one, other = ((side - origin[:, round_axes:]) / direction[:, round_axes:] for side in (-1, 1))
    enters, leaves = torch.minimum(one, other), torch.maximum(one, other)
    if round_axes:
        start, along = origin[:, :round_axes], direction[:, :round_axes]
        length2 = along.square().sum(1, keepdim=True)
        closest = -(start * along).sum(1, keepdim=True) / length2
        chord = ((1 - (start + closest * along).square().sum(1, keepdim=True)) / length2).clamp(min=0).sqrt()
        enters, leaves = torch.cat([enters, closest - chord], 1), torch.cat([leaves, closest + chord], 1)
    enter = enters.amax(1)
    return torch.where((enter < leaves.amin(1)) & (enter > _NEAR_M), enter, FAR_M)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1)


class DeviceRenderer:
    """Takes what the functions of `renderer` take, and gives tensors."""

    def __init__(self, textures: np.ndarray, device: torch.device) -> None:
        self._texels, self._device = torch.from_numpy(textures).to(device).view(-1), device

    def _upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device, non_blocking=True)

    def cast(self, solids: np.ndarray, camera: Intrinsics, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        rays, visible = _rays(camera, size, self._device), _in_view(solids, camera, size)
        depth = torch.full_like(rays[:, 0], FAR_M)
        hit = torch.full_like(depth, -1, dtype=torch.int64)
        at_once = max(1, _ELEMENTS // len(rays))
        for shape, round_axes in _ROUND_AXES.items():
            numbers = np.flatnonzero(visible & (solids[:, 15] == shape))
            for start in range(0, len(numbers), at_once):
                some = numbers[start : start + at_once]
                nearest, which = _entry_depths(self._upload(solids[some]), rays, round_axes).min(0)
                hit = torch.where(nearest < depth, self._upload(some)[which], hit)
                depth = torch.minimum(nearest, depth)
        return depth.view(size[::-1]), hit.view(size[::-1])

    def shade(
        self,
        solids: np.ndarray,
        materials: np.ndarray,
        light: np.ndarray,
        camera: Intrinsics,
        size: tuple[int, int],
    ) -> Tensor:
        depth, hit = (image.flatten() for image in self.cast(solids, camera, size))
        solid, material = self._upload(solids)[hit], self._upload(materials)[hit]
        rays = _rays(camera, size, self._device)
        normal, u, v = _surface(solid, rays * depth[:, None])
        to_light = self._upload(light[:3]) - rays * depth[:, None]
        distance2, sight = _dot(to_light, to_light), rays / rays.norm(dim=1, keepdim=True)
        towards = to_light * distance2.rsqrt()[:, None]
        facing, lit = -_dot(normal, sight), _dot(normal, towards)
        footprint_m, albedo = depth / (camera[0] * facing.clamp(min=0.1)), material[:, 0]
        for layer in material[:, 2:].view(-1, 2, 7).unbind(1):
            texture, gain, density, cosine, sine, u0, v0 = layer.unbind(1)
            x, y = (cosine * u - sine * v) * density + u0, (sine * u + cosine * v) * density + v0
            albedo = albedo + gain * self._sample(texture.long(), x, y, footprint_m * density)
        ambient, reach_m = light[3:].tolist()
        brightness = ambient + (1 - ambient) * (0.5 + 0.5 * lit) ** 2 * 2 / (1 + distance2 / reach_m**2)
        glint = (30 * ((2 * facing * lit + _dot(sight, towards)).clamp(max=1) - 1)).exp()
        image = albedo.clamp(min=0.02) * brightness + material[:, 1] * glint
        return torch.where(hit >= 0, image, 0.9).view(size[::-1])

    def _sample(self, texture: Tensor, u: Tensor, v: Tensor, footprint: Tensor) -> Tensor:
        """Bilinear, -0.5 to 0.5, from the level whose texels are about `footprint` finest texels wide."""
        level = (1.4 * footprint).clamp(1, 2 ** (LEVELS - 1)).log2().long()
        side = SIDE // 2**level
        x, y = u / 2**level - 0.5, v / 2**level - 0.5
        left, top = x.floor(), y.floor()
        start = texture * TEXTURE_BYTES + (SIDE**2 - side**2) * 4 // 3 + left.long() % side
        above, below = (
            torch.lerp(self._texels[at].float(), self._texels[at + 1].float(), x - left)
            for at in (start + (top.long() + down) % side * side for down in (0, 1))
        )
        return torch.lerp(above, below, y - top) / 255 - 0.5


def _surface(solid: Tensor, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The unit normal and the texture coordinates, in metres, of points, each on its row's solid."""
    axes, half, shape = solid[:, :9].view(-1, 3, 3), solid[:, 12:15], solid[:, 15]
    local = _dot(axes, (points - solid[:, 9:12])[:, None])
    x, y, z = (local / half).abs().unbind(1)
    on_z = torch.where(shape == Shape.CYLINDER, z * z > x * x + y * y, (z > x) & (z > y))
    on_y = ~on_z & (y > x)
    on_x = ~on_z & ~on_y
    face, curved = torch.stack([on_x, on_y, on_z], 1), torch.stack([~on_z, ~on_z, on_z], 1)
    counted = torch.where(shape[:, None] == Shape.BOX, face, curved | (shape[:, None] == Shape.ELLIPSOID))
    normal = _dot(axes.mT, (counted * local / half**2)[:, None])
    u = torch.where(on_x, local[:, 1] + 0.7, local[:, 0])
    v = torch.where(on_z, local[:, 1] + 1.3, -local[:, 2])
    return normal * (_dot(normal, normal) + 1e-12).rsqrt()[:, None], u, v
