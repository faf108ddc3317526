"""Register views of different rooms with each other, with and without images.

No such pose is right. Prints the confidences of those that are accepted.
"""

import argparse
import dataclasses
import itertools
import re

import numpy as np

from v3reg_ros import Registrar
from v3reg_ros.datasets import open_sequence, synthetic

APART = 30


def generated(seed: int, assets: str | None):
    kind = ("flat", "home", "office", "lounge")[seed % 4] if assets else "room"
    camera = synthetic.draw_camera(np.random.default_rng(seed)) if assets else None
    return synthetic.draw_views(synthetic.make_scene(kind, seed, assets), 1, 0, camera).samples[0].frame()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rooms", type=int, default=50, help="generated rooms")
    parser.add_argument("--seed", type=int, default=9000, help="the first room's")
    parser.add_argument("--assets", help="a pack from `v3reg assets`, to furnish them")
    parser.add_argument("--folder", help=f"real frames instead; those {APART} or more apart in number are paired")
    parser.add_argument("--pairs", type=int, default=2000, help="at most")
    args = parser.parse_args()
    if args.folder:
        frames = {int(re.sub(r"\D", "", sample.name)): sample.frame() for sample in open_sequence(args.folder)}
    else:
        frames = {APART * seed: generated(seed, args.assets) for seed in range(args.seed, args.seed + args.rooms)}
    pairs = [(a, b) for a, b in itertools.combinations(frames, 2) if abs(a - b) >= APART]
    pairs, registrar = np.random.default_rng(0).permutation(pairs)[: args.pairs], Registrar.from_preset("indoor")
    for name, change in (("With", {}), ("Without", {"views": ()})):
        encoded = {number: registrar.encode(dataclasses.replace(frame, **change)) for number, frame in frames.items()}
        results = [registrar.register(encoded[a], encoded[b]) for a, b in pairs]
        accepted = sorted(round(result.confidence, 3) for result in results if result.accepted)
        highest = max(result.confidence for result in results)
        print(f"{name} images: {len(accepted)} of {len(pairs)} accepted {accepted}, highest {highest:.2f}", flush=True)
