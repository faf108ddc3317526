import numpy as np
from networks import room_pair, small_recipe

from v3reg_ros import Registrar
from v3reg_ros.evaluation.benchmark import Problem
from v3reg_ros.evaluation.expert_pictures import expert_colors, expert_pictures
from v3reg_ros.evaluation.methods import V3Reg
from v3reg_ros.evaluation.picture import CAMERA_UP


def test_the_report_has_a_colour_for_each_expert_and_no_such_picture_without_experts():
    pair = room_pair()
    problem = Problem(pair.source.frame(), pair.target.frame(), pair.T_target_source, pair.overlap)
    plain, routed = (V3Reg(Registrar(small_recipe({"model.sage.experts": count}), "cpu")) for count in (1, 4))
    encoding = routed.prepare(problem.source)
    assert len(np.unique(expert_colors(encoding), axis=0)) == len(encoding.features.experts.unique()) > 1
    assert len(list(expert_pictures(problem, routed, CAMERA_UP))) == 2
    assert list(expert_pictures(problem, plain, CAMERA_UP)) == []
