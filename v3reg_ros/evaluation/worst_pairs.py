"""The pairs that went worst, in pictures: their images, their matches, and their clouds as aligned."""

import cv2
import numpy as np

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.datasets.drawing import DISJOINT
from v3reg_ros.evaluation.benchmark import Benchmark, Problem
from v3reg_ros.evaluation.estimators import INLIER_RADIUS
from v3reg_ros.evaluation.expert_pictures import expert_pictures
from v3reg_ros.evaluation.methods import Method
from v3reg_ros.evaluation.metrics import Rule
from v3reg_ros.evaluation.picture import CAMERA_UP, LIDAR_UP, draw_pair
from v3reg_ros.evaluation.report import Gallery, Image
from v3reg_ros.evaluation.summary import Case
from v3reg_ros.frame import View
from v3reg_ros.geometry.camera import project
from v3reg_ros.geometry.transforms import transform_points
from v3reg_ros.registration import Correspondences

_SHOWN_MATCHES = 100
_IMAGE_WIDTH, _GAP = 560, 8
_RIGHT_COLOR, _WRONG_COLOR = (60, 230, 120), (255, 70, 70)


def worst_cases(cases: list[Case], rule: Rule, count: int) -> list[Case]:
    """Wrong poses that were accepted, then the misses with most overlap, then the right poses with most error."""

    def badness(case: Case) -> tuple[int, float]:
        error, answer = case.trial.error, case.trial.answer
        if rule.right(error) or rule.doubtful(error):
            return 0, rule.excess(error)
        return (2, answer.confidence or case.overlap) if answer.accepted else (1, case.overlap)

    # Rejecting views that share nothing is the right answer.
    judged = [case for case in cases if case.trial.answer.accepted or case.pair.band != DISJOINT]
    worst = {str(case.pair): case for case in sorted(judged, key=badness)}
    return sorted(worst.values(), key=badness, reverse=True)[:count]


def show_case(case: Case, benchmark: Benchmark, method: Method) -> list[Gallery]:
    problem, answer, error = case.pair.load(), case.trial.answer, case.trial.error
    verdict = "accepted" if answer.accepted else f"rejected ({answer.reason})" if answer.reason else "rejected"
    confidence = "" if answer.confidence is None else f" with confidence {answer.confidence:.2f}"
    note = (
        f"{'Right' if benchmark.rules[0].right(error) else 'Wrong'}, {verdict}{confidence}. "
        f"Overlap {case.overlap:.0%}. Off by {error.rotation:.1f} degrees and {error.translation:.2f} m; "
        f"RMSE {error.rmse:.2f} m."
    )
    photos = []
    if problem.source.views and problem.target.views:
        matches, caption = None, "The source's image and the target's."
        if method.has_matches:
            matches = method.align(method.prepare(problem.source), method.prepare(problem.target)).correspondences
            caption = "The source's image and the target's, with the best matches: green right, red wrong."
        photos.append(Image.of_picture(_draw_matches(problem, matches, INLIER_RADIUS[benchmark.preset]), caption))
    source, target = (Cloud(frame.points, viewpoint=frame.origin) for frame in (problem.source, problem.target))
    up = CAMERA_UP if benchmark.preset == "indoor" else LIDAR_UP
    poses = {
        "As estimated: the source in orange, the target in blue.": answer.T_target_source,
        "The truth.": problem.truth,
    }
    clouds = [Image.of_picture(draw_pair(source, target, T, up, (720, 400)), text) for text, T in poses.items()]
    clouds += expert_pictures(problem, method, up)
    return [Gallery(photos, str(case.pair), note), Gallery(clouds)]


def _draw_matches(problem: Problem, matches: Correspondences | None, radius: float) -> np.ndarray:
    views = problem.source.views[0], problem.target.views[0]
    scales = [_IMAGE_WIDTH / view.image.shape[1] for view in views]
    heights = [round(view.image.shape[0] * scale) for view, scale in zip(views, scales, strict=True)]
    canvas = np.full((max(heights), 2 * _IMAGE_WIDTH + _GAP, 3), 255, dtype=np.uint8)
    for view, height, left in zip(views, heights, (0, _IMAGE_WIDTH + _GAP), strict=True):
        small = cv2.resize(view.image, (_IMAGE_WIDTH, height), interpolation=cv2.INTER_AREA)
        canvas[:height, left : left + _IMAGE_WIDTH] = small
    if matches is None:
        return canvas
    (starts, in_source), (ends, in_target) = _pixels(matches.source, views[0]), _pixels(matches.target, views[1])
    right = np.linalg.norm(transform_points(problem.truth, matches.source) - matches.target, axis=1) < radius
    for index in sorted(np.flatnonzero(in_source & in_target)[:_SHOWN_MATCHES], key=right.__getitem__):
        start = (starts[index] * scales[0]).astype(int).tolist()
        end = (ends[index] * scales[1] + (_IMAGE_WIDTH + _GAP, 0)).astype(int).tolist()
        color = _RIGHT_COLOR if right[index] else _WRONG_COLOR
        cv2.line(canvas, start, end, color, 1, cv2.LINE_AA)
        for point in (start, end):
            cv2.circle(canvas, point, 2, color, cv2.FILLED, cv2.LINE_AA)
    return canvas


def _pixels(points: np.ndarray, view: View) -> tuple[np.ndarray, np.ndarray]:
    return project(transform_points(view.T_camera_sensor, points), view.intrinsics, view.image.shape)
