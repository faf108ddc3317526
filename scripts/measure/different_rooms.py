"""Register one view of each generated room with one of every other, with and without images.

No such pose is right. Prints those that are accepted.
"""

import argparse
import dataclasses
import itertools

from v3reg_ros import Registrar
from v3reg_ros.datasets import synthetic

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rooms", type=int, default=50)
    parser.add_argument("--seed", type=int, default=9000, help="the first room's")
    args = parser.parse_args()
    registrar, seeds = Registrar.from_preset("indoor"), range(args.seed, args.seed + args.rooms)
    frames = [synthetic.draw_views(synthetic.make_scene("room", seed), 1).samples[0].frame() for seed in seeds]
    for name, shown in (("With", frames), ("Without", [dataclasses.replace(frame, views=()) for frame in frames])):
        pairs = list(itertools.combinations(map(registrar.encode, shown), 2))
        results = (registrar.register(*pair) for pair in pairs)
        accepted = [round(result.confidence, 3) for result in results if result.accepted]
        print(f"{name} images: {len(accepted)} of {len(pairs)} accepted {sorted(accepted)}")
