"""The pairs that went worst, in pictures: their images, their matches, and their clouds as aligned."""

import cv2
import numpy as np

from v3reg_ros.datasets.clouds import Cloud
from v3reg_ros.datasets.drawing import DISJOINT
from v3reg_ros.evaluation.benchmark import Benchmark, Problem
from v3reg_ros.evaluation.estimators import INLIER_RADIUS
from v3reg_ros.evaluation.expert_pictures import expert_pictures
from v3reg_ros.evaluation.match_picture import draw_matches
from v3reg_ros.evaluation.methods import Method
from v3reg_ros.evaluation.metrics import Rule
from v3reg_ros.evaluation.picture import CAMERA_UP, LIDAR_UP, draw_pair
from v3reg_ros.evaluation.report import Gallery, Image
from v3reg_ros.evaluation.summary import Case
from v3reg_ros.geometry.se3 import transform_points
from v3reg_ros.registration import Correspondences

_PICTURE_WIDTH = 1120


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
        photos.append(Image.of_picture(_match_picture(problem, matches, INLIER_RADIUS[benchmark.preset]), caption))
    source, target = (Cloud(frame.points, viewpoint=frame.origin) for frame in (problem.source, problem.target))
    up = CAMERA_UP if benchmark.preset == "indoor" else LIDAR_UP
    poses = {
        "As estimated: the source in orange, the target in blue.": answer.T_target_source,
        "The truth.": problem.truth,
    }
    clouds = [Image.of_picture(draw_pair(source, target, T, up, (720, 400)), text) for text, T in poses.items()]
    clouds += expert_pictures(problem, method, up)
    return [Gallery(photos, str(case.pair), note), Gallery(clouds)]


def _match_picture(problem: Problem, matches: Correspondences | None, radius: float) -> np.ndarray:
    source, target = np.zeros((2, 0, 3)) if matches is None else (matches.source, matches.target)
    right = np.linalg.norm(transform_points(problem.truth, source) - target, axis=1) < radius
    picture = draw_matches((problem.source.views[0], problem.target.views[0]), source, target, right)
    scale = _PICTURE_WIDTH / picture.shape[1]
    return cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
