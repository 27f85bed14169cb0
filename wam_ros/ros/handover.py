"""Gives a front end that has restarted the map that the back end still holds."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wam_ros.core.config import Config
from wam_ros.ros.health import Health
from wam_ros.srv import MapFile

if TYPE_CHECKING:
    from wam_ros.backend.backend import Backend


class Handover:
    """The map goes as a file, so the two nodes must share a file system."""

    def __init__(self, node: Any, health: Health) -> None:
        self._health = health
        self._client = node.create_client(MapFile, "wam_frontend/load_map")
        self._served: int | None = None  # a keyframe of the last front end that needed nothing more
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def update(self, backend: "Backend", config: Config) -> None:
        latest = backend.latest
        if latest is None or (self._served is not None and backend.same_run(latest, self._served)):
            return
        if self._served is None or config.map.localise_only:  # it has loaded all that there is
            self._served = latest
        elif self._client.service_is_ready():
            self._served, path = latest, config.map.save
            if not path:
                self.close()
                self._folder = tempfile.TemporaryDirectory(
                    prefix="wam_ros_", dir=config.memory.directory or None
                )
                path = str(Path(self._folder.name, "map.wam"))
            backend.save(path)
            request = MapFile.Request(path=str(Path(path).expanduser().resolve()))
            self._client.call_async(request).add_done_callback(self._hear)

    def close(self) -> None:
        """The front end keeps the file open, so it needs its name no longer."""
        if self._folder:
            self._folder.cleanup()
        self._folder = None

    def _hear(self, call: Any) -> None:
        self.close()
        if not (reply := call.result()).success:
            self._health.say("handover", f"the restarted front end did not take the map: {reply.message}")
