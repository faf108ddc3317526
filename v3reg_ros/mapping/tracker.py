"""Following a sensor through its keyframes: the states, the odometry, and when the map grows."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from v3reg_ros.geometry.se3 import invert, motion_of, move_covariance, twist_of
from v3reg_ros.mapping.backtrack import backtrack
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT, KeyframeMap, Waypoint
from v3reg_ros.mapping.mapper import Mapper, Posed
from v3reg_ros.mapping.observation import Observation
from v3reg_ros.mapping.query import Fix, Query
from v3reg_ros.mapping.relocalization import is_outdone, relocalize
from v3reg_ros.mapping.state import State
from v3reg_ros.registrar import Registrar

# After a longer gap, in seconds, the last velocity says nothing.
_LONGEST_GAP = 1.0
_FEWEST_SEARCHES = 3
# Another keyframe takes over as the reference when it is this much nearer, so that two do not take turns.
_HANDOVER = 0.7
# A prior that is too far off leaves the refiner on a pose that fits in part, so the overlap drops at a stroke.
_STEADY_OVERLAP = 0.85
# A pose this near the predicted one, as a share of the range, cannot be another pose that fits in part.
_FORESEEN = 0.015
# A pose this far from the predicted one, likewise, is checked against the rest of the map.
_LEAP = 0.1
# Up to this gap, in seconds, the mean velocity still deskews a scan better than none.
_LONGEST_DESKEW_GAP = 3.0
# The share of the memory budget that frames may take while they wait for a pose.
_MISSED_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Estimate:
    """Where the base is. T_odom_base never jumps. T_map_odom is None in a segment that has not met the map.

    covariance: (6, 6) of the pose relative to its keyframe, as a twist in the base's frame.
    velocity, velocity_covariance: the base's twist a second; None unless the frame before was posed too.
    """

    T_odom_base: np.ndarray
    T_map_odom: np.ndarray | None
    covariance: np.ndarray
    velocity: np.ndarray | None = None
    velocity_covariance: np.ndarray | None = None

    @property
    def T_map_base(self) -> np.ndarray | None:
        return None if self.T_map_odom is None else self.T_map_odom @ self.T_odom_base


@dataclass(frozen=True, eq=False)
class Update:
    """What came of one observation. Without an estimate, `fix` is the best of the rejected attempts."""

    observation: Observation
    state: State
    estimate: Estimate | None
    fix: Fix | None
    timings: dict[str, float]


@dataclass(frozen=True, eq=False)
class _Last:
    observation: Observation
    waypoint: Waypoint
    founded: bool
    T_odom_sensor: np.ndarray
    covariance: np.ndarray
    overlap: float


class Tracker:
    """`step` poses a frame, and `maintain` then does the slower work on the map.

    They may take turns on one thread, or run on two. Whoever else reads the map holds `lock`.
    """

    def __init__(self, registrar: Registrar, keyframes: KeyframeMap) -> None:
        self.map, self.config = keyframes, keyframes.config
        self.lock = threading.RLock()
        self.counts: Counter[str] = Counter()
        self.mapper = Mapper(registrar, keyframes, self.lock, self.counts)
        self.state = State.WAITING
        self.velocity: np.ndarray | None = None
        self._reference: Keyframe | None = None
        self._T_odom_reference = np.eye(4)
        self._last: _Last | None = None
        self._searches, self._lost_since = 0, 0.0
        self._candidate: Posed | None = None
        self._last_view: Posed | None = None
        self._missed: list[Observation] = []
        self._found: tuple[list[Observation], Posed | None] | None = None
        self._backtracks: deque[Iterator[None]] = deque()
        self._hint: np.ndarray | None = None
        self._wants_keyframe = self._wants_search = False

    def suggest(self, T_map_base: np.ndarray) -> None:
        """Look for the next frames near this pose first."""
        self._hint = T_map_base

    def request_keyframe(self) -> None:
        if self.config.localize_only:
            raise ValueError("mapping.localize_only is set, so the map takes no keyframes")
        self._wants_keyframe = True

    def request_search(self) -> None:
        """Forget where the sensor is, and look for the next frame in the whole map."""
        self._wants_search = True

    def continue_odometry(self, earlier: Tracker) -> None:
        """Carry on from another tracker's last pose in `odom`, so that changing the map makes no jump there."""
        self._last = earlier._last

    @property
    def has_work(self) -> bool:
        return bool(self._candidate or self._backtracks or self.mapper.over_budget)

    def step(self, observation: Observation) -> Update:
        observation = observation.centred().deskewed(self.velocity)
        query = Query(observation.frame, self.mapper.cache)
        with self.lock:
            if self._wants_search:
                self._wants_search, self._reference = False, None
                self._lose()
            T_odom_sensor = self._predict(observation)
            fix, motion = self._near_hint(query, observation), None
            if fix is None and (fix := self._follow(query, observation, T_odom_sensor)):
                if observation.delays is not None:
                    observation, query, fix = self._deskew_late(observation, query, fix)
                assert self._last is not None
                measured = invert(self._T_map_odom()) @ fix.pose
                motion = invert(self._last.T_odom_sensor) @ measured
                T_odom_sensor = measured if observation.T_odom_base is None else T_odom_sensor
            elif fix is None and len(self.map):
                self._lose()
                fix = relocalize(query, self.map, self._searches)
            estimate = None
            if fix:
                estimate = self._accept(observation, T_odom_sensor, fix.keyframe, fix, motion)
                self._last_view = None
                # The next scan gives this one a velocity, and is the better keyframe.
                if observation.delays is None or motion is not None:
                    self._consider_keyframe(query, fix, observation.stamp)
            elif self._gives_up(observation.stamp) and query.is_distinctive():
                keyframe = self.mapper.start_segment(query, observation.stamp, observation.T_base_sensor)
                self._lose()
                estimate = self._accept(observation, T_odom_sensor, keyframe, None, None)
            else:
                self._lose()
                self._miss(observation, query)
            if estimate and self._missed:
                self._found, self._missed = (self._missed, (query, fix, observation.stamp) if fix else None), []
                if observation.delays is None:
                    self._backtrack(None)
            return Update(observation, self.state, estimate, fix or query.best, dict(query.timings))

    def maintain(self) -> None:
        """Make a keyframe of the frame that `step` chose, pose the frames that it missed, and keep to the budget."""
        self._add_keyframe()
        while self._backtracks:
            for _ in self._backtracks.popleft():
                self._add_keyframe()
        self.mapper.trim()

    def _add_keyframe(self) -> None:
        if self._candidate is None:
            return
        query, fix, stamp = self._candidate
        try:
            keyframe, fix = self.mapper.prepare(query, fix, stamp)
            with self.lock:
                self.mapper.attach(keyframe, query, fix)
                self._hand_over(fix.keyframe, keyframe)
            if self.config.loop_closure:
                self.mapper.close_loops(keyframe, query)
            with self.lock:
                if not self._wants_keyframe and (original := self.mapper.merge_duplicate(keyframe)):
                    self._hand_over(keyframe, original)
        finally:
            self._candidate, self._wants_keyframe = None, False

    def _T_map_odom(self) -> np.ndarray:
        assert self._reference is not None
        return self._reference.pose @ invert(self._T_odom_reference)

    def _hand_over(self, old: Keyframe, new: Keyframe) -> None:
        if self._reference is old:
            self._reference, self._T_odom_reference = new, invert(self._T_map_odom()) @ new.pose

    def _gap(self, stamp: float) -> float | None:
        """Seconds since the frame before, if that was posed and is recent."""
        if self.state is State.TRACKING and self._last and 0 < stamp - self._last.observation.stamp <= _LONGEST_GAP:
            return stamp - self._last.observation.stamp
        return None

    def _predict(self, observation: Observation) -> np.ndarray:
        """T_odom_sensor, by the robot's odometry or else at constant velocity."""
        if observation.T_odom_base is not None:
            return observation.T_odom_base @ observation.T_base_sensor
        if self._last is None:
            return observation.T_base_sensor
        gap = self._gap(observation.stamp)
        if gap is None or self.velocity is None:
            return self._last.T_odom_sensor
        return self._last.T_odom_sensor @ motion_of(self.velocity * gap)

    def _near_hint(self, query: Query, observation: Observation) -> Fix | None:
        if self._hint is None:
            return None
        guess = self._hint @ observation.T_base_sensor
        attempts = (query.register(near, guess) for near in self.map.nearest(guess, self.map.segment(MAP_SEGMENT))[:2])
        return next((fix for fix in attempts if fix.holds(self.config.search_confidence)), None)

    def _follow(self, query: Query, observation: Observation, T_odom_sensor: np.ndarray) -> Fix | None:
        """The pose that continues from the last one, if one does."""
        if self._reference is None:
            return None
        guess = self._T_map_odom() @ T_odom_sensor
        fix = self._register_near(query, observation, self._reference, guess)
        return None if fix and fix.shift_from(guess) > _LEAP and is_outdone(fix, query, self.map) else fix

    def _register_near(
        self, query: Query, observation: Observation, reference: Keyframe, guess: np.ndarray
    ) -> Fix | None:
        """Register with the reference keyframe or one beside it, by the cheapest means that succeeds."""
        if self.state is not State.TRACKING:
            fix = query.register(reference, guess)
            return fix if fix.holds(self.config.search_confidence) else None
        # While mapping, a keyframe that merely lies near may be a whole loop's drift away.
        around = self.map.segment(reference.segment) if self.config.localize_only else self.map.neighbours(reference)
        nearby = [reference, *(keyframe for keyframe in around if keyframe is not reference)]
        separations = self.map.separations(guess, nearby)
        separations[0] *= _HANDOVER
        nearby = [nearby[index] for index in np.argsort(separations, kind="stable")[:2]]
        tracked = None
        if self.config.track and self._last and self._gap(observation.stamp):
            tracked = query.track(nearby[0], guess)
            steady = tracked.registration.overlap > _STEADY_OVERLAP * self._last.overlap
            foreseen = tracked.shift_from(guess) < _FORESEEN
            if foreseen and tracked.holds() or steady and tracked.holds(self.config.track_confidence):
                return tracked
        for keyframe in nearby:
            if (fix := query.register(keyframe, guess)).holds():
                return fix
            # The network knows nothing of the frames before, so a symmetric scene leaves it unsure of a right pose.
            if tracked and tracked.holds() and query.agree(tracked, fix):
                return tracked
        kept = self._keep_last_view()
        return fix if kept and (fix := query.register(kept, guess)).holds() else None

    def _deskew_late(self, observation: Observation, query: Query, fix: Fix) -> tuple[Observation, Query, Fix]:
        """Deskew a scan that came with no velocity, and the one before it. Skewed alike, they give the true motion."""
        assert self._last is not None and self._reference is not None
        last, gap = self._last, observation.stamp - self._last.observation.stamp
        if self.state is not State.TRACKING or not 0 < gap <= _LONGEST_DESKEW_GAP:
            return observation, query, fix
        pose = self._T_map_odom() @ last.T_odom_sensor
        velocity = twist_of(invert(pose) @ fix.pose) / gap
        if last.observation.delays is not None:
            earlier = Query(last.observation.deskewed(velocity).frame, self.mapper.cache)
            if last.founded:
                self.mapper.refill(last.waypoint.keyframe, earlier)
            elif (again := earlier.register(self._reference, pose)).holds():
                self._correct_last(earlier, again)
        self._backtrack(velocity)
        deskewed = observation.deskewed(velocity)
        second = Query(deskewed.frame, self.mapper.cache)
        again = second.register(fix.keyframe, fix.pose)
        return (deskewed, second, again) if again.holds() else (observation, query, fix)

    def _correct_last(self, query: Query, fix: Fix) -> None:
        """Give the last frame a better pose in the map, and leave it where it is in `odom`."""
        assert self._last is not None
        last, T_keyframe_sensor = self._last, fix.registration.T_target_source
        self._T_odom_reference = last.T_odom_sensor @ invert(T_keyframe_sensor)
        T_keyframe_base = T_keyframe_sensor @ invert(last.observation.T_base_sensor)
        self.map.waypoints[-1] = waypoint = Waypoint(last.observation.stamp, fix.keyframe, T_keyframe_base)
        self._last = replace(last, waypoint=waypoint)
        self._found = self._found and (self._found[0], (query, fix, waypoint.stamp))

    def _miss(self, observation: Observation, query: Query) -> None:
        """Keep a frame that has no pose. It may be the start of a new area."""
        if not self.config.localize_only and len(self.map) and len(query.encoding.points):
            self._missed.append(observation)
            if sum(each.nbytes for each in self._missed) > self.config.memory * 1e6 * _MISSED_SHARE:
                del self._missed[-2::-2]

    def _backtrack(self, velocity: np.ndarray | None) -> None:
        """Hand the missed frames to `maintain`, if the last frame is the one that ended them."""
        if self._found and self._last:
            (missed, view), self._found = self._found, None
            self._backtracks.append(backtrack(self.mapper, self.lock, missed, self._last.waypoint, view, velocity))

    def _accept(
        self,
        observation: Observation,
        T_odom_sensor: np.ndarray,
        keyframe: Keyframe,
        fix: Fix | None,
        motion: np.ndarray | None,
    ) -> Estimate:
        """motion: (4, 4) of the sensor since the last pose, where it was followed and not searched for."""
        self._backtrack(None)
        T_keyframe_sensor = fix.registration.T_target_source if fix else np.eye(4)
        covariance = fix.registration.covariance if fix else np.zeros((6, 6))
        T_base_sensor, T_sensor_base = observation.T_base_sensor, invert(observation.T_base_sensor)
        gap, velocity, velocity_covariance = self._gap(observation.stamp), None, None
        self.velocity = None
        if gap and self._last and motion is not None:
            self.velocity = twist_of(motion) / gap
            velocity = twist_of(self._last.observation.T_base_sensor @ motion @ T_sensor_base) / gap
            velocity_covariance = move_covariance(T_base_sensor, covariance + self._last.covariance) / gap**2
        self.counts["recoveries"] += self.state is State.LOST and fix is not None
        self.state, self._searches = State.TRACKING, 0
        self._reference, self._T_odom_reference = keyframe, T_odom_sensor @ invert(T_keyframe_sensor)
        self.map.waypoints.append(waypoint := Waypoint(observation.stamp, keyframe, T_keyframe_sensor @ T_sensor_base))
        overlap = fix.registration.overlap if fix else 0.0
        self._last = _Last(observation, waypoint, fix is None, T_odom_sensor, covariance, overlap)
        self._hint = None
        return Estimate(
            T_odom_sensor @ T_sensor_base,
            self._T_map_odom() if keyframe.segment == MAP_SEGMENT else None,
            move_covariance(T_base_sensor, covariance),
            velocity,
            velocity_covariance,
        )

    def _consider_keyframe(self, query: Query, fix: Fix, stamp: float) -> None:
        if self.config.localize_only or self._candidate:
            return
        if self.mapper.needs_keyframe(fix) or self._wants_keyframe:
            self._candidate = query, fix, stamp
        elif self.mapper.is_apart(fix):
            self._last_view = query, fix, stamp

    def _keep_last_view(self) -> Keyframe | None:
        """The last frame before a loss has seen what no keyframe has, and may be all that the next one overlaps."""
        view, self._last_view = self._last_view, None
        if view is None or view[1].keyframe not in self.map:
            return None
        keyframe, fix = self.mapper.prepare(*view)
        self.mapper.attach(keyframe, view[0], fix)
        self._hand_over(fix.keyframe, keyframe)
        return keyframe

    def _gives_up(self, stamp: float) -> bool:
        """Count a failed search, and say whether it is time for a new segment."""
        if not self._searches or stamp < self._lost_since:
            self._lost_since = stamp
        self._searches += 1
        waited = self._searches >= _FEWEST_SEARCHES and stamp - self._lost_since >= self.config.patience
        return not self.config.localize_only and (waited or not len(self.map))

    def _lose(self) -> None:
        self._backtrack(None)
        self.velocity = self._last_view = None
        if self.state is State.TRACKING:
            self.state = State.LOST
            self.counts["losses"] += 1
