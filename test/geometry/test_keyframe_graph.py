import numpy as np
import pytest

from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.rigid import make_pose
from wam_ros.geometry.similarity import Measurement


def step(metres):
    return Measurement(make_pose(np.eye(3), (metres, 0, 0)), 1e-4 * np.eye(7))


def unlinked(count):
    graph = KeyframeGraph()
    for key in range(count):
        graph.add(key, np.eye(4))
    return graph


@pytest.mark.parametrize(("again", "metres"), [((0, 1), 2.0), ((1, 0), -2.0)])
def test_a_second_link_between_two_keyframes_replaces_the_first(again, metres):
    graph = unlinked(2)
    graph.link(0, 1, step(1.0))
    graph.link(*again, step(metres))
    assert graph.between(0, 1).first_from_second[0, 3] == pytest.approx(2.0)
    graph.unlink(*again)
    assert not graph.connected(0, 1) and not graph.measurements and graph.neighbours == {0: [], 1: []}


@pytest.mark.parametrize("seed", range(5))
def test_the_maps_are_the_connected_components_after_any_changes(seed):
    rng, graph = np.random.default_rng(seed), unlinked(12)
    for _ in range(200):
        if graph.measurements and rng.random() < 0.5:
            graph.unlink(*list(graph.measurements)[rng.integers(len(graph.measurements))])
        else:
            graph.link(*rng.choice(12, 2, replace=False).tolist(), step(1.0))
        adjacent = np.eye(12)
        for first, second in graph.measurements:
            adjacent[first, second] = adjacent[second, first] = 1
        reached = np.linalg.matrix_power(adjacent, 12) > 0
        for key in range(12):
            assert sorted(graph.map_of(key)) == np.flatnonzero(reached[key]).tolist()
            assert len(graph.neighbours[key]) == adjacent[key].sum() - 1
