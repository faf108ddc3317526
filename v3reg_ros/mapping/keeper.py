"""Saving a growing map unasked, so that no way of ending the node loses it."""

from __future__ import annotations

import threading
import time
from pathlib import Path

from v3reg_ros.mapping.map_file import RECENT, Snapshot, beside
from v3reg_ros.mapping.tracker import Tracker
from v3reg_ros.runtime.errors import one_line

# Writing a larger file whole twice a minute would wear out a robot's flash, so only its changes are written.
_LARGE = 20e6
# Until they are this share of the file.
_MOST_RECENT = 0.25
_MOST_RECOVERY_FILES = 20


class MapKeeper:
    """Keeps a tracker's map at a path, or else in a recovery file of its own, in a folder that has a bounded size.

    path: where it was last loaded from or saved to, other than the recovery file.
    problem: why the last attempt did not reach its path.
    """

    def __init__(self, tracker: Tracker, folder: Path, path: Path | None = None) -> None:
        self._tracker, self.path = tracker, path
        self.recovery = folder / f"recovery-{time.strftime('%Y%m%d-%H%M%S')}-{tracker.map.identity[:6]}.v3map"
        self.problem: str | None = None
        self._saving = threading.RLock()
        self._saved: tuple | None = self._state() if path else None
        self._whole, self._recovering = True, False

    def save(self, path: Path, whole: bool = True) -> int:
        """Returns the number of keyframes."""
        with self._saving:
            with self._tracker.lock:
                snapshot, state = Snapshot.of(self._tracker.map), self._state()
            if path == self.recovery:
                self._make_room(snapshot.nbytes)
            whole = whole or _size(path) < _LARGE or _size(beside(path, RECENT)) > _MOST_RECENT * _size(path)
            snapshot.write(path, whole)
            self._saved, self._whole, self._recovering = state, whole, path == self.recovery
            if path != self.recovery:
                self.path, self.problem = path, None
                self._forget(self.recovery)
            return len(snapshot.keyframes)

    def keep(self, path: Path | None, whole: bool = False) -> Path | None:
        """Save what has changed, after any save under way, and return where. It raises nothing, but sets `problem`."""
        with self._saving:
            with self._tracker.lock:
                current = self._saved == self._state() and (self._whole or not whole)
            if (
                current
                and not (path and self._recovering)
                or not len(self._tracker.map)
                or self._tracker.config.localize_only
            ):
                return None
            problems = []
            for place in filter(None, (path, self.recovery)):
                try:
                    if not current or place != self.recovery:
                        self.save(place, whole)
                except (OSError, ValueError) as error:
                    problems.append(one_line(error))
                    continue
                self.problem = f"the map is kept in {place}, because {problems[0]}" if problems else None
                return place
            self.problem = f"the map cannot be saved: {'; '.join(problems)}"
            return None

    def _state(self) -> tuple:
        keyframes = self._tracker.map
        return keyframes.changes, keyframes.waypoints[-1] if keyframes.waypoints else None

    def _make_room(self, needed: int) -> None:
        """Remove the oldest recovery files of other maps."""
        limit = self._tracker.config.recovery_size
        if (room := limit * 1e6 - needed) < 0:
            raise ValueError(f"it has outgrown mapping.recovery_size ({limit} MB): set map_path")
        others = set(self.recovery.parent.glob("recovery-*.v3map")) - {self.recovery}
        for count, other in enumerate(sorted(others, key=lambda each: -each.stat().st_mtime), 2):
            room -= sum(map(_size, _parts(other)))
            if room < 0 or count > _MOST_RECOVERY_FILES:
                self._forget(other)

    @staticmethod
    def _forget(path: Path) -> None:
        for part in _parts(path):
            part.unlink(missing_ok=True)


def _parts(path: Path) -> list[Path]:
    """A map's file, those beside it, and the drafts that a crash left."""
    return list(path.parent.glob(f"*{path.name}*"))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
