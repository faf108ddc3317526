"""`v3reg align` on evenly spread, shuffled views of posed recordings, beside Open3D's multiway registration.

A view is due if it overlaps another by 10%. It is right if it shares a group with all due views that such overlaps
chain it to, or with most of them, and lies within 0.2 m RMSE of where the truth puts it beside its nearest
neighbour in that group. A view in a group of several that is further off than 0.3 m is wrong.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import numpy as np
import open3d as o3d
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from v3reg_ros import Frame, Registrar
from v3reg_ros.datasets import open_sequence
from v3reg_ros.datasets.clouds import INDOOR_RADIUS, INDOOR_VOXEL, overlap, thin
from v3reg_ros.evaluation.peers import Open3DFpfh
from v3reg_ros.geometry.se3 import invert, procrustes, transform_points
from v3reg_ros.mapping.joining.views import align_views

Groups = list[dict[str, np.ndarray]]


def multiway(frames: dict[str, Frame], tried: np.ndarray) -> Groups:
    """FPFH, RANSAC and ICP on the pairs (N, N) tried, as in Open3D's reconstruction system, then its pose graph."""
    solver, peer = o3d.pipelines.registration, Open3DFpfh(0.05)
    prepared, edges = [peer.prepare(frame) for frame in frames.values()], []
    for i, j in np.argwhere(np.triu(tried, 1)).tolist():
        T, (a, b) = peer.align(prepared[i], prepared[j]).T_target_source, (prepared[i][0], prepared[j][0])
        information = solver.get_information_matrix_from_point_clouds(a, b, 0.07, T)
        if (share := information[5, 5] / min(len(a.points), len(b.points))) >= 0.3:
            edges.append((share, i, j, T, information))
    poses, groups = [np.eye(4) for _ in frames], np.arange(len(frames))
    for _, i, j, T, _ in sorted(edges, key=lambda edge: -edge[0]):
        if groups[i] != groups[j]:
            motion, moved = poses[j] @ T @ invert(poses[i]), np.flatnonzero(groups == groups[i])
            for k in moved:
                poses[k], groups[k] = motion @ poses[k], groups[j]
    found, names = [], list(frames)
    for group in set(groups):
        own, graph = np.flatnonzero(groups == group).tolist(), solver.PoseGraph()
        for k in own:
            graph.nodes.append(solver.PoseGraphNode(poses[k]))
        for _, i, j, T, information in (edge for edge in edges if edge[1] in own):
            graph.edges.append(solver.PoseGraphEdge(own.index(i), own.index(j), T, information, uncertain=True))
        with o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error):
            method, criteria = (
                solver.GlobalOptimizationLevenbergMarquardt(),
                solver.GlobalOptimizationConvergenceCriteria(),
            )
            solver.global_optimization(graph, method, criteria, solver.GlobalOptimizationOption(0.07, 0.25, 5.0, 0))
        found.append({names[k]: np.array(node.pose) for k, node in zip(own, graph.nodes, strict=True)})
    return found


def overlaps_of(truths: dict[str, np.ndarray], clouds: dict[str, np.ndarray]) -> np.ndarray:
    """Among many views, each is compared only with those whose middles lie nearest to its own."""
    names, overlaps = list(truths), np.zeros((len(truths),) * 2)
    middles = np.array([transform_points(truths[name], clouds[name].mean(axis=0)) for name in names])
    near = KDTree(middles).query(middles, len(names) if len(names) <= 40 else 13)[1]
    for i, j in {(min(i, j), max(i, j)) for i, row in enumerate(near) for j in row if i != j}:
        a, b = names[i], names[j]
        overlaps[i, j] = overlaps[j, i] = overlap(clouds[a], clouds[b], invert(truths[b]) @ truths[a], INDOOR_RADIUS)
    return overlaps


def judge(groups: Groups, truths: dict[str, np.ndarray], clouds: dict[str, np.ndarray], overlaps: np.ndarray) -> str:
    names = list(truths)
    chains = connected_components(overlaps >= 0.1)[1]
    due, right, wrong, misses = (overlaps >= 0.1).any(axis=1), 0, 0, np.zeros(1)
    for group in (each for each in groups if len(each) > 1):
        rows = [names.index(name) for name in group]

        def error(row: int, anchor: int, group: dict[str, np.ndarray] = group) -> float:
            name, other = names[row], names[anchor]
            difference = invert(group[other]) @ group[name] - invert(truths[other]) @ truths[name]
            return float(np.sqrt(np.square(transform_points(difference, clouds[name])).sum(axis=1).mean()))

        # Views that are right among themselves form parts, and all but the largest part are misplaced.
        errors = np.array(
            [[max(error(a, b), error(b, a)) if overlaps[a, b] > 0.02 else np.inf for b in rows] for a in rows]
        )
        parts = connected_components(errors < 0.3)[1]
        main = parts == np.bincount(parts).argmax()
        wrong += int((~main).sum())
        for index, row in enumerate(rows):
            most = 2 * (chains[np.array(rows)[main]] == chains[row]).sum() > (chains == chains[row]).sum()
            right += bool(due[row] and main[index] and most and errors[index].min() < 0.2)
        if len(group) == max(map(len, groups)) > 2:
            ours, theirs = (np.array([poses[name][:3, 3] for name in group]) for poses in (group, truths))
            fitted = transform_points(procrustes(ours, theirs, np.ones(len(ours))), ours)
            misses = np.linalg.norm(fitted - theirs, axis=1)
    sizes = sorted(map(len, groups), reverse=True)[:6]
    ate = f"the largest has an ATE of {np.sqrt(np.square(misses).mean()):.3f} m, and {misses.max():.3f} m at worst"
    return f"{right} of {due.sum()} due views right, {wrong} wrong; groups {sizes}; {ate}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--views", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the shuffle")
    parser.add_argument(
        "--open3d", type=float, metavar="SHARE", help="run Open3D too, on the pairs that truly overlap so much (0: all)"
    )
    parser.add_argument("--poses", type=Path, help="judge this poses.json instead, with --views as many as it holds")
    args = parser.parse_args()
    registrar = Registrar.from_preset("indoor")
    for folder in args.folders:
        sequence = open_sequence(folder)
        posed = [index for index, pose in enumerate(sequence.poses) if pose is not None]
        chosen = np.array(posed)[np.unique(np.linspace(0, len(posed) - 1, args.views).round().astype(int))]
        samples = map(sequence.load, np.random.default_rng(args.seed).permutation(chosen).tolist())
        frames = {sample.name: sample.frame() for sample in samples}
        truths = {name: sequence.poses[sequence.index(name)] for name in frames}
        clouds = {name: thin(frame.points, INDOOR_VOXEL).astype(np.float64) for name, frame in frames.items()}
        overlaps = overlaps_of(truths, clouds)
        if args.poses:
            groups = [
                {name: np.array(T) for name, T in it.items()} for it in json.loads(args.poses.read_text())["groups"]
            ]
            print(f"{sequence.name}: {judge(groups, truths, clouds, overlaps)}")
            continue
        methods = {"v3reg": lambda views: align_views(registrar, views).groups}
        if args.open3d is not None:
            methods["open3d"] = partial(multiway, tried=overlaps >= args.open3d)
        for name, method in methods.items():
            cpu, wall = time.process_time(), time.monotonic()
            groups = method(frames)
            spent = f"{time.process_time() - cpu:.0f} s of CPU, {time.monotonic() - wall:.0f} s in all"
            print(f"{sequence.name}, {name}: {judge(groups, truths, clouds, overlaps)}; {spent}", flush=True)


if __name__ == "__main__":
    main()
