"""The paper's labels and losses: focal losses on both stages, and an epipolar loss on the final points."""

import torch
from torch import Tensor

from wam_ros.matching.coarse import find_candidates
from wam_ros.model.fine_matching import TOKENS, token_offsets
from wam_ros.model.presets import CELL_PX
from wam_ros.training.batch import Batch
from wam_ros.training.objective import Figures, Objective
from wam_ros.training.warp import cell_points, relative_poses, warp

_DEPTH_TOLERANCE = 0.2
_WINDOW_SHARE, _MIN_TRUE_WINDOWS, _MAX_LOSS_WINDOWS = 0.2, 200, 500
_EPIPOLAR_LIMIT, _EPIPOLAR_WEIGHT = 1e-4, 1e4


def focal(probability: Tensor) -> Tensor:
    p = probability.clamp(1e-6, 1 - 1e-6)
    return -0.25 * (1 - p) ** 2 * p.log()


def _mean(values: Tensor) -> Tensor:
    """Zero where there are none, and still part of the graph, as data-parallel training needs."""
    return values.sum() / max(1, values.numel())


def _valid_cells(batch: Batch) -> Tensor:
    """(V, h, w) bool."""
    mask = batch.cell_mask
    return (torch.ones_like(batch.depth_m[:, ::CELL_PX, ::CELL_PX]) if mask is None else mask[..., 0]) > 0


def coarse_labels(batch: Batch) -> Tensor:
    """(M, 3): the pair, the first view's cell and the second's, for the union of both directions."""
    valid, found = _valid_cells(batch), []
    _, h, w = valid.shape
    points = cell_points(h, w, valid.device).expand(len(batch.pairs), -1, -1)
    for pairs, order in ((batch.pairs, [0, 1, 2]), (batch.pairs.flip(1), [0, 2, 1])):
        moved = warp(batch, pairs, points, _DEPTH_TOLERANCE)
        x, y = (moved.points / CELL_PX).round().long().unbind(-1)
        target = torch.where(moved.seen & (x >= 0) & (x < w) & (y >= 0) & (y < h), y * w + x, 0)
        usable = valid[pairs[:, 0]].flatten(1) & valid[pairs[:, 1]].flatten(1).gather(1, target)
        pair, cell = (usable & (target > 0)).nonzero(as_tuple=True)
        found.append(torch.stack([pair, cell, target[pair, cell]], 1)[:, order])
    return torch.cat(found).unique(dim=0)


def fine_labels(batch: Batch, pairs: Tensor, centres: Tensor) -> Tensor:
    """(N, 25, 25) bool: tokens that map to each other. Window n shows views `pairs[n]` at `centres[n]`."""
    tokens = torch.arange(TOKENS, device=centres.device)

    def nearest(side: int) -> Tensor:
        points = centres[:, side, None] + 2 * token_offsets(tokens)
        moved = warp(batch, pairs.flip(1) if side else pairs, points).points
        target = ((moved - centres[:, 1 - side, None]) / 2).round().long() + 2
        inside = ((target >= 0) & (target < 5)).all(-1)
        return torch.where(inside, 5 * target[..., 1] + target[..., 0], 0)

    forth, back = nearest(0), nearest(1)
    mutual = (back.gather(1, forth) == tokens) & (tokens > 0)
    return mutual[..., None] & (forth[..., None] == tokens)


def epipolar_distances(batch: Batch, pairs: Tensor, points: Tensor) -> Tensor:
    """(N,) squared symmetric distances, in normalised coordinates, of points (N, image, xy)."""
    focal_px, centre = batch.intrinsics[pairs].chunk(2, -1)
    ray0, ray1 = torch.cat([(points - centre) / focal_px, torch.ones_like(points[..., :1])], -1).unbind(1)
    pose = relative_poses(batch, pairs)
    rotation, translation = pose[:, :3, :3], pose[:, :3, 3]
    line1 = torch.linalg.cross(translation, (rotation * ray0[:, None]).sum(2))
    line0 = (rotation * torch.linalg.cross(ray1, translation)[..., None]).sum(1)
    scale = sum(1 / (line[:, :2].square().sum(1) + 1e-9) for line in (line0, line1))
    return (ray1 * line1).sum(1).square() * scale


class PaperLoss(Objective):
    def forward(self, batch: Batch) -> Figures:
        features, x0, x1 = self.in_context(batch, self.normalised(batch))
        f0, f1 = (self.network.coarse_matching(x).float().view_as(x) for x in (x0, x1))
        labels = coarse_labels(batch)
        coarse = self._coarse(batch, f0, f1, labels)

        windows = self._windows(batch, f0.detach(), f1.detach(), labels)
        quarter = features.quarter.index_select(0, batch.pairs.T.flatten())
        tokens = self.fine_tokens(quarter, torch.cat([x0, x1]), windows[:, 0], windows[:, 1:])
        pairs, centres = (
            batch.pairs[windows[:, 0]],
            cell_points(x0.shape[1], x0.shape[2], x0.device)[windows[:, 1:]],
        )
        probability = self.network.fine_matching.log_probability(tokens).exp()
        some = torch.randperm(len(windows), device=x0.device)[:_MAX_LOSS_WINDOWS]
        true = fine_labels(batch, pairs[some], centres[some])
        fine = _mean(focal(probability[some][true])) + _mean(focal(1 - probability[some][~true]))

        best, token_pair = probability.detach().flatten(1).max(1)
        points = centres + 2 * self.network.fine_matching.locate(tokens, token_pair[:, None])[:, 0]
        distances = epipolar_distances(batch, pairs, points)[best > self.rules.fine_threshold]
        near = distances[distances < _EPIPOLAR_LIMIT]
        epipolar = near.mean() if len(near) and len(distances) > 1 else 1e-9 * _mean(distances)
        loss = coarse + fine + _EPIPOLAR_WEIGHT * epipolar
        return {"loss": loss, "coarse": coarse, "fine": fine, "epipolar": _EPIPOLAR_WEIGHT * epipolar}

    def _coarse(self, batch: Batch, f0: Tensor, f1: Tensor, labels: Tensor) -> Tensor:
        valid0, valid1 = _valid_cells(batch).flatten(1)[batch.pairs].unbind(1)
        with torch.autocast(f0.device.type, enabled=False):
            scores = f0.flatten(1, 2) @ f1.flatten(1, 2).mT
        scores = scores.masked_fill(~(valid0[:, :, None] & valid1[:, None]), -1e9)
        pair, i, j = labels.T
        true = scores[pair, i, j]
        rows, columns = scores.logsumexp(2)[pair, i], scores.logsumexp(1)[pair, j]
        return _mean(focal((true - rows).exp()) + focal((true - columns).exp()))

    @torch.no_grad()
    def _windows(self, batch: Batch, f0: Tensor, f1: Tensor, labels: Tensor) -> Tensor:
        """(N, 3) as the labels are: the network's own coarse matches, topped up with true ones."""
        valid = _valid_cells(batch)
        grids = torch.stack([valid[:, :, 0].sum(1), valid[:, 0].sum(1)], 1)[batch.pairs]
        wanted, predicted = int(_WINDOW_SHARE * grids.prod(2).amin(1).sum()), []
        for pair, (grid0, grid1) in enumerate(grids.tolist()):
            found = find_candidates(f0[pair], f1[pair], grid0, grid1, self.rules)
            cells = found.cells[found.confidence > 0]
            predicted.append(torch.cat([torch.full_like(cells[:, :1], pair), cells], 1))
        own = torch.cat(predicted)
        own = own[torch.randperm(len(own), device=own.device)[: max(0, wanted - _MIN_TRUE_WINDOWS)]]
        pool = labels if len(labels) else labels.new_zeros(1, 3)
        extra = torch.randint(len(pool), (max(wanted - len(own), _MIN_TRUE_WINDOWS),), device=own.device)
        return torch.cat([own, pool[extra]])
