"""From matches to a few refined, verified poses."""
import torch
from v3reg_ros.pose.hypotheses import best_distinct, propose_poses
from v3reg_ros.pose.refinement import near_overlap, refine
from v3reg_ros.pose.pair import Pair
from v3reg_ros.pose.verification import verify
W = torch.tensor([0.0, 1.0])
def search(a, b, i, j, scores, patches, config, prior):
    p = Pair.of(a, b, i, j, scores, patches); v = p.voxel
    def score(T, *args):
        e = verify(T, p, *args); return e, 0.05 * e.upright + 3 * e.alike + e.same_edges - 1.4 * e.violating
    T = propose_poses(p.first[:1000], p.second[:1000], scores[:1000], patches[:1000], 100, v)
    T = T[best_distinct(T, score(T, a.coarse, b.coarse, 500, 2.0)[1], a.points, 2 * v, 12)]
    if prior is not None: T = torch.cat([T, prior[None]])
    T = refine(T, p, near_overlap(T, a.coarse, b.coarse, 1200, 200), b.coarse, 4, 4.0)
    T = T[best_distinct(T, score(T, a.coarse, b.coarse, 1200, 1.3)[1], a.points, 2 * v, 4)]
    T = refine(T, p, near_overlap(T, a.dense, b.dense, 4000, 800), b.dense, 4, 2.5)
    e, s = score(T, a.dense, b.dense, 4000, 1.0); o = best_distinct(T, s, a.points, 3 * v, 4)
    return T[o], torch.stack([e.touching, s], 1)[o][:, None].expand(-1, 2, -1)
