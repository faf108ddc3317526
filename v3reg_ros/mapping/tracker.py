"""Following a sensor through its keyframes: the states, the odometry, and when the map grows."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from v3reg_ros.frame import Frame
from v3reg_ros.geometry.se3 import adjoint, invert, motion_of, move_covariance, twist_of
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT, KeyframeMap, Waypoint
from v3reg_ros.mapping.mapper import Mapper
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
# Overlap also falls with noise and passers-by, which alone must not fill the map.
_LEAST_SEPARATION = 0.25


@dataclass(frozen=True, eq=False)
class Observation:
    """A frame in its sensor's coordinates, at `stamp` seconds. T_odom_base is the robot's own odometry, if any."""

    frame: Frame
    stamp: float
    T_base_sensor: np.ndarray = field(default_factory=lambda: np.eye(4))
    T_odom_base: np.ndarray | None = None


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
class _Posed:
    stamp: float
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
        self._last: _Posed | None = None
        self._searches, self._lost_since = 0, 0.0
        self._candidate: tuple[Query, Fix, float] | None = None
        self._last_view: tuple[Query, Fix, float] | None = None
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
        return self._candidate is not None

    def step(self, observation: Observation) -> Update:
        query = Query(observation.frame, self.mapper.cache)
        with self.lock:
            if self._wants_search:
                self._wants_search, self._reference = False, None
                self._lose()
            T_odom_sensor = self._predict(observation)
            fix, motion = self._near_hint(query, observation), None
            if fix is None and (fix := self._follow(query, observation, T_odom_sensor)):
                assert self._last is not None
                measured = invert(self._T_map_odom()) @ fix.pose
                motion = invert(self._last.T_odom_sensor) @ measured
                T_odom_sensor = measured if observation.T_odom_base is None else T_odom_sensor
            elif fix is None and len(self.map):
                fix = relocalize(query, self.map, self._searches)
            estimate = None
            if fix:
                estimate = self._accept(observation, T_odom_sensor, fix.keyframe, fix, motion)
                self._consider_keyframe(query, fix, observation.stamp)
            elif self._gives_up(observation.stamp) and query.is_distinctive():
                spared = [self._candidate[1].keyframe] if self._candidate else []
                keyframe = self.mapper.start_segment(query, observation.stamp, observation.T_base_sensor, spared)
                self._lose()
                estimate = self._accept(observation, T_odom_sensor, keyframe, None, None)
            else:
                self._lose()
            return Update(observation, self.state, estimate, fix or query.best, dict(query.timings))

    def maintain(self) -> None:
        """Turn the frame that `step` chose, if it chose one, into a keyframe, and close its loops."""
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
                if not self._wants_keyframe and (twin := self.mapper.merge_with_twin(keyframe)):
                    self._hand_over(keyframe, twin)
                self.mapper.trim([self._reference] if self._reference else [])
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
        if self.state is State.TRACKING and self._last and 0 < stamp - self._last.stamp <= _LONGEST_GAP:
            return stamp - self._last.stamp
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

    def _accept(
        self,
        observation: Observation,
        T_odom_sensor: np.ndarray,
        keyframe: Keyframe,
        fix: Fix | None,
        motion: np.ndarray | None,
    ) -> Estimate:
        """motion: (4, 4) of the sensor since the last pose, where it was followed and not searched for."""
        T_keyframe_sensor = fix.registration.T_target_source if fix else np.eye(4)
        covariance = fix.registration.covariance if fix else np.zeros((6, 6))
        T_base_sensor, T_sensor_base = observation.T_base_sensor, invert(observation.T_base_sensor)
        gap, velocity, velocity_covariance = self._gap(observation.stamp), None, None
        self.velocity = None
        if gap and self._last and motion is not None:
            self.velocity = twist_of(motion) / gap
            velocity = adjoint(T_base_sensor) @ self.velocity
            velocity_covariance = move_covariance(T_base_sensor, covariance + self._last.covariance) / gap**2
        self.counts["recoveries"] += self.state is State.LOST and fix is not None
        self.state, self._searches = State.TRACKING, 0
        self._reference, self._T_odom_reference = keyframe, T_odom_sensor @ invert(T_keyframe_sensor)
        self._last = _Posed(observation.stamp, T_odom_sensor, covariance, fix.registration.overlap if fix else 0.0)
        self.map.waypoints.append(Waypoint(observation.stamp, keyframe, T_keyframe_sensor @ T_sensor_base))
        self._hint = None
        return Estimate(
            T_odom_sensor @ T_sensor_base,
            self._T_map_odom() if keyframe.segment == MAP_SEGMENT else None,
            move_covariance(T_base_sensor, covariance),
            velocity,
            velocity_covariance,
        )

    def _consider_keyframe(self, query: Query, fix: Fix, stamp: float) -> None:
        self._last_view = None
        if self.config.localize_only or self._candidate:
            return
        separation = self.map.separations(fix.pose, [fix.keyframe])[0]
        slipping = fix.registration.overlap < self.config.keyframe_overlap and separation > _LEAST_SEPARATION
        if separation > 1 or slipping or self._wants_keyframe:
            self._candidate = query, fix, stamp
        elif separation > _LEAST_SEPARATION:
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
        self.velocity = self._last_view = None
        if self.state is State.TRACKING:
            self.state = State.LOST
            self.counts["losses"] += 1
