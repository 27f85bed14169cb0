"""Noisy pairs of views of random points through OpenCV's own lens model. A tenth of the matches are wrong."""

import cv2
import numpy as np

SIZE = 640, 360


def matched(focal, turn_rad, count=12, distortion=(0, 0, 0, 0), centre=(319.5, 179.5), readout=(0, 0)):
    """Pixels and their velocities. A rolling shutter takes `readout` frames for a pixel along x and y."""
    rng, matrix = (
        np.random.default_rng(0),
        np.array([[focal, 0, centre[0]], [0, focal, centre[1]], [0, 0, 1]]),
    )

    def seen(points, motion, travel):
        now, then = (
            cv2.projectPoints(points, *np.split(m, 2), matrix, np.array(distortion, float))[0][:, 0]
            for m in (motion, motion + travel)
        )
        late = (now - centre) @ readout / (1 - (then - now) @ readout)
        return np.column_stack([now + late[:, None] * (then - now), then - now])

    for _ in range(count):
        rays = rng.uniform(-0.5, 0.5, (200, 2)) * SIZE / focal
        points = np.column_stack([rays, np.ones(200)]) * rng.uniform(2, 6, (200, 1))
        motion = np.append(rng.normal(0, turn_rad, 3), rng.normal(0, 0.2, 3))
        first, second = (seen(points, m, motion / 4 + rng.normal(0, 0.01, 6)) for m in (np.zeros(6), motion))
        second[:20, :2] = rng.uniform(0, SIZE, (20, 2))
        second[:, :2] += rng.normal(0, 0.3, (200, 2))
        inside = ((second[:, :2] > 0) & (second[:, :2] < SIZE)).all(1)
        yield first[inside], second[inside]
