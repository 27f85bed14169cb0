"""A copy of a map under other keyframe ids, since every offline run counts from 1."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from wam_ros.core.events import Correspondences, GraphEvent, Keyframe
from wam_ros.formats.map_file import MapFile
from wam_ros.formats.map_layout import MapLayout
from wam_ros.formats.map_writer import write_map
from wam_ros.formats.records import encode_event

_LANDMARK_BITS = 16  # a front end numbers its landmarks from the keyframe's id, shifted by these


def write_renumbered(saved: MapFile, first_id: int, path: Path) -> MapFile:
    shift = first_id - min(saved.poses)

    def renumbered(event: GraphEvent) -> GraphEvent:
        if isinstance(event, Keyframe):
            return replace(event, id=event.id + shift, segment=event.segment + shift)
        if isinstance(event, Correspondences):
            tracks = np.where(event.track_id < 0, -1, event.track_id + (shift << _LANDMARK_BITS))
            event = replace(event, track_id=tracks)
        return replace(event, keyframe0=event.keyframe0 + shift, keyframe1=event.keyframe1 + shift)

    layout = MapLayout(
        {key + shift: pose for key, pose in saved.poses.items()},
        [(first + shift, second + shift) for first, second in saved.rejected],
        [key + shift for key in saved.anchors],
        {key + shift: row for key, row in saved.alignments.items()},
        {key + shift: rows for key, rows in saved.ties.items()},
        {key + shift: place for key, place in saved.places.items()},
    )
    write_map(path, (encode_event(renumbered(event)) for event in saved.events()), layout)
    return MapFile(path)
