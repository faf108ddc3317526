"""Following a sensor through its keyframes: the states, and when the map grows."""

from __future__ import annotations

import threading
from collections import Counter, deque
from dataclasses import replace

import numpy as np

from v3reg_ros.geometry.se3 import invert, move_covariance, twist_of
from v3reg_ros.mapping.backtrack import Missed
from v3reg_ros.mapping.estimate import Estimate, Update
from v3reg_ros.mapping.following import Follower
from v3reg_ros.mapping.hint import Hint
from v3reg_ros.mapping.keyframe import Keyframe
from v3reg_ros.mapping.keyframe_map import MAP_SEGMENT, KeyframeMap, Waypoint
from v3reg_ros.mapping.level import Level, flattened
from v3reg_ros.mapping.mapper import Mapper, Posed
from v3reg_ros.mapping.observation import Observation
from v3reg_ros.mapping.odometry import Last, Odometry, Prediction
from v3reg_ros.mapping.query import Fix, Query
from v3reg_ros.mapping.relocalization import Relocalizer, is_reachable
from v3reg_ros.mapping.state import State
from v3reg_ros.registrar import Registrar
from v3reg_ros.registration import Reason

__all__ = ["Estimate", "Observation", "Tracker", "Update"]

_FEWEST_SEARCHES = 3
# Up to this gap, in seconds, the mean velocity still deskews a scan better than none.
_LONGEST_DESKEW_GAP = 3.0


class Tracker:
    """`step` poses a frame, and `maintain` then does the slower work on the map.

    They may take turns on one thread, or run on two. Whoever else reads the map holds `lock`.
    news: sentences on what became of hints, for whoever keeps a log to take.
    """

    def __init__(self, registrar: Registrar, keyframes: KeyframeMap) -> None:
        self.map, self.config = keyframes, keyframes.config
        self.lock = threading.RLock()
        self.counts: Counter[str] = Counter()
        self.news: deque[str] = deque(maxlen=16)
        self.mapper = Mapper(registrar, keyframes, self.lock, self.counts)
        self.state = State.WAITING
        self._odometry, self._follower, self._relocalizer = Odometry(), Follower(keyframes), Relocalizer(keyframes)
        self._missed, self._hint = Missed(self.mapper, self.lock), Hint(keyframes, self.news)
        self._reference: Keyframe | None = None
        self._T_odom_reference = np.eye(4)
        self._searches, self._lost_since = 0, 0.0
        self._candidate: Posed | None = None
        self._last_view: Posed | None = None
        self._wants_keyframe = self._wants_search = False

    @property
    def velocity(self) -> np.ndarray | None:
        """(6,) the sensor's last twist a second."""
        return self._odometry.velocity

    def suggest(self, T_map_base: np.ndarray) -> None:
        """Look for the next frames near this pose first."""
        self._hint.give(T_map_base)

    def request_keyframe(self) -> None:
        if self.config.localize_only:
            raise ValueError("mapping.localize_only is set, so the map takes no keyframes")
        self._wants_keyframe = True

    def request_search(self) -> None:
        """Forget where the sensor is, and look for the next frames in the whole map."""
        self._wants_search = True

    def continue_odometry(self, earlier: Tracker) -> None:
        """Carry on from another tracker's last pose in `odom`, so that changing the map makes no jump there."""
        self._odometry.last = earlier._odometry.last

    @property
    def has_work(self) -> bool:
        return bool(self._candidate or self.mapper.chores or self.mapper.over_budget)

    def step(self, observation: Observation) -> Update:
        observation = observation.centred().deskewed(self.velocity)
        if self.config.planar:
            observation = replace(observation, level=Level.on_floor(observation.T_base_sensor))
        with self.lock:
            query, estimate = self.mapper.query(observation), None
            if self._wants_search:
                self._wants_search, self._reference = False, None
                self._lose()
                self._relocalizer.forget()
            prediction = self._odometry.predict(observation, self.state is State.TRACKING)
            fix, followed = self._hint.locate(query, observation), False
            if fix is None:
                fix, followed, prediction = self._locate(query, observation, prediction)
            if fix and followed and observation.delays is not None:
                observation, query, fix = self._deskew_late(observation, query, fix)
            if fix:
                estimate = self._accept(observation, query, prediction, fix.keyframe, fix, followed)
                # The next scan gives this one a velocity, and is the better keyframe.
                if observation.delays is None or followed:
                    self._consider_keyframe(query, fix, observation.stamp)
            elif keyframe := self._start_segment(query, observation):
                if self._odometry.last is None and observation.T_odom_base is None:
                    prediction = Prediction(keyframe.pose)
                estimate = self._accept(observation, query, prediction, keyframe, None, False)
            elif not self.config.localize_only and len(self.map) and len(query.encoding.points):
                self._missed.add(observation)
            self._hint.conclude(estimate.T_map_base if estimate else None)
            places = len(self._relocalizer.hypotheses)
            return Update(observation, self.state, estimate, fix or query.best, dict(query.timings), places)

    def maintain(self) -> None:
        """Make a keyframe of the frame that `step` chose, pose the frames that it missed, and keep to the budget."""
        self._add_keyframe()
        while self.mapper.chores:
            for _ in self.mapper.chores.popleft():
                self._add_keyframe()
        self.mapper.trim()

    def _locate(self, query: Query, seen: Observation, prediction: Prediction) -> tuple[Fix | None, bool, Prediction]:
        """The frame's fix, and whether it continues from the last pose."""
        reference, last, fix = self._reference, self._odometry.last, None
        guess = self._T_map_odom() @ prediction.T_odom_sensor if reference else np.eye(4)
        if reference and last and self.state is State.TRACKING:
            fix = self._follower.follow(query, reference, guess, prediction, last.overlap, self._keep_last_view)
        elif reference and not self._relocalizer.hypotheses:
            fix = self._follower.resume(query, reference, guess, prediction)
            fix = fix if fix and is_reachable(fix, guess, prediction.elapsed) else None
        if fix:
            return fix, True, prediction
        found = self._relocalizer.look(seen, query) if len(self.map) else None
        recent = prediction.elapsed <= self.config.patience or prediction.way is not None
        same_segment = found and reference and found.fix.keyframe.segment == reference.segment
        sure = found and found.confidence >= self.config.search_confidence
        if found and recent and same_segment and sure and is_reachable(found.fix, guess, prediction.elapsed):
            return found.fix, True, prediction
        self._lose()
        if not (found and self._relocalizer.is_confirmed(found)):
            return None, False, prediction
        if found.earlier is None:
            return found.fix, False, prediction
        # The frame before gets its pose first, placed in `odom` so that this one makes no jump there.
        before, asked, earlier = found.earlier
        T_odom_earlier = prediction.T_odom_sensor @ invert(found.fix.pose) @ earlier.pose
        if before.T_odom_base is not None:
            T_odom_earlier = before.T_odom_base @ before.T_base_sensor
        self._accept(before, asked, Prediction(T_odom_earlier), earlier.keyframe, earlier, False)
        return found.fix, True, self._odometry.predict(seen, tracking=True)

    def _accept(
        self,
        seen: Observation,
        query: Query,
        prediction: Prediction,
        keyframe: Keyframe,
        fix: Fix | None,
        followed: bool,
    ) -> Estimate:
        """Only the motion to a frame that was `followed` goes into `odom`."""
        self._backtrack(None)
        before, T_odom_sensor, motion = self._odometry.last, prediction.T_odom_sensor, None
        if fix and before and followed:
            measured = invert(self._T_map_odom()) @ fix.pose
            motion = invert(before.T_odom_sensor) @ measured
            T_odom_sensor = measured if seen.T_odom_base is None else T_odom_sensor
        T_keyframe_sensor, T_sensor_base = (
            fix.registration.T_target_source if fix else np.eye(4),
            invert(seen.T_base_sensor),
        )
        covariance, overlap = (
            (fix.registration.covariance, fix.registration.overlap) if fix else (np.zeros((6, 6)), 0.0)
        )
        waypoint = Waypoint(seen.stamp, keyframe, T_keyframe_sensor @ T_sensor_base, self.map.session)
        self.map.waypoints.append(waypoint)
        since = (before.fixed_at, prediction.way or 0.0) if fix and fix.free and before else (seen.stamp, 0.0)
        last = Last(seen, waypoint, fix is None, T_odom_sensor, covariance, overlap, *since)
        twist = self._odometry.advance(last, motion, prediction.gap)
        self.counts["recoveries"] += self.state is State.LOST and fix is not None
        self.state, self._searches, self._last_view = State.TRACKING, 0, None
        self._reference, self._T_odom_reference = keyframe, T_odom_sensor @ invert(T_keyframe_sensor)
        self._relocalizer.forget()
        self._missed.end(seen, (query, fix, seen.stamp) if fix else None)
        if seen.delays is None:
            self._backtrack(None)
        T_odom_base, T_map_odom = T_odom_sensor @ T_sensor_base, self._T_map_odom()
        if self.config.planar:
            T_map_base = flattened(T_map_odom @ T_odom_base)
            T_odom_base = flattened(T_odom_base) if seen.T_odom_base is None else T_odom_base
            T_map_odom = T_map_base @ invert(T_odom_base)
        in_map = keyframe.segment == MAP_SEGMENT
        return Estimate(
            T_odom_base, T_map_odom if in_map else None, move_covariance(seen.T_base_sensor, covariance), *twist
        )

    def _start_segment(self, query: Query, seen: Observation) -> Keyframe | None:
        """Count a failed search, and begin anew if it is time and the frame can bear a map."""
        if not self._searches or seen.stamp < self._lost_since:
            self._lost_since = seen.stamp
        self._searches += 1
        waited = self._searches >= _FEWEST_SEARCHES and seen.stamp - self._lost_since >= self.config.patience
        places = self._relocalizer.hypotheses
        about_to_know = len(places) == 1 and places[0].confidence >= self.config.search_confidence
        if self.config.localize_only or len(self.map) and not waited or about_to_know:
            return None
        reason, has_wheels = query.with_itself(), seen.T_odom_base is not None or seen.T_wheels_base is not None
        if reason is not Reason.ACCEPTED and not (reason is Reason.DEGENERATE and has_wheels):
            return None
        keyframe = self.mapper.start_segment(query, seen)
        keyframe.degenerate = reason is Reason.DEGENERATE
        return keyframe

    def _lose(self) -> None:
        self._backtrack(None)
        self._odometry.velocity = self._last_view = None
        if self.state is State.TRACKING:
            self.state = State.LOST
            self.counts["losses"] += 1

    def _backtrack(self, velocity: np.ndarray | None) -> None:
        if self._odometry.last:
            self._missed.hand_over(self._odometry.last.waypoint, velocity)

    def _T_map_odom(self) -> np.ndarray:
        assert self._reference is not None
        return self._reference.pose @ invert(self._T_odom_reference)

    def _hand_over(self, old: Keyframe, new: Keyframe) -> None:
        if self._reference is old:
            self._reference, self._T_odom_reference = new, invert(self._T_map_odom()) @ new.pose

    def _consider_keyframe(self, query: Query, fix: Fix, stamp: float) -> None:
        if self.config.localize_only or self._candidate:
            return
        if self.mapper.needs_keyframe(fix) or self._wants_keyframe:
            self._candidate = query, fix, stamp
        elif self.mapper.is_apart(fix):
            self._last_view = query, fix, stamp

    def _add_keyframe(self) -> None:
        if self._candidate is None:
            return
        query, fix, stamp = self._candidate
        try:
            keyframe, fix = self.mapper.prepare(query, fix, stamp)
            with self.lock:
                self.mapper.attach(keyframe, query, fix)
                self._hand_over(fix.keyframe, keyframe)
            self.mapper.close_loops(keyframe, query)
            with self.lock:
                if not self._wants_keyframe and (original := self.mapper.merge_duplicate(keyframe)):
                    self._hand_over(keyframe, original)
        finally:
            self._candidate, self._wants_keyframe = None, False

    def _keep_last_view(self) -> Keyframe | None:
        """The last frame before a loss has seen what no keyframe has, and may be all that the next one overlaps."""
        view, self._last_view = self._last_view, None
        if view is None or view[1].keyframe not in self.map:
            return None
        keyframe, fix = self.mapper.prepare(*view)
        self.mapper.attach(keyframe, view[0], fix)
        self._hand_over(fix.keyframe, keyframe)
        return keyframe

    def _deskew_late(self, observation: Observation, query: Query, fix: Fix) -> tuple[Observation, Query, Fix]:
        """Deskew a scan that came with no velocity, and the one before it. Skewed alike, they give the true motion."""
        last = self._odometry.last
        assert last is not None and self._reference is not None
        gap = observation.stamp - last.observation.stamp
        if self.state is not State.TRACKING or not 0 < gap <= _LONGEST_DESKEW_GAP:
            return observation, query, fix
        pose = self._T_map_odom() @ last.T_odom_sensor
        velocity = twist_of(invert(pose) @ fix.pose) / gap
        if last.observation.delays is not None:
            earlier = self.mapper.query(last.observation.deskewed(velocity))
            if last.founded:
                self.mapper.refill(last.waypoint.keyframe, earlier)
            elif (again := earlier.register(self._reference, pose)).holds():
                self._correct_last(last, earlier, again)
        self._backtrack(velocity)
        second = self.mapper.query(deskewed := observation.deskewed(velocity))
        again = second.register(fix.keyframe, fix.pose)
        return (deskewed, second, again) if again.holds() else (observation, query, fix)

    def _correct_last(self, last: Last, query: Query, fix: Fix) -> None:
        """Give the last frame a better pose in the map, and leave it where it is in `odom`."""
        T_keyframe_sensor = fix.registration.T_target_source
        self._T_odom_reference = last.T_odom_sensor @ invert(T_keyframe_sensor)
        T_keyframe_base = T_keyframe_sensor @ invert(last.observation.T_base_sensor)
        self.map.waypoints[-1] = waypoint = replace(
            last.waypoint, keyframe=fix.keyframe, T_keyframe_base=T_keyframe_base
        )
        self._odometry.last, self._missed.view = replace(last, waypoint=waypoint), (query, fix, waypoint.stamp)
