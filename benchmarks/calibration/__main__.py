"""Benchmarks of calibration. `fleet` and `doubled` start from the runs of `benchmarks.plants fresh`."""

import argparse
from itertools import product
from pathlib import Path

from benchmarks.calibration import loop, promises, public_logs

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    public = ("cascaded_tanks", "hopper", "noisy_hopper")
    parser.add_argument("job", choices=("fleet", "doubled", "cheetah", "promises", "scaling", *public))
    parser.add_argument("--plants", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--logs", type=Path, default=Path(), help="the folder of the public logs")
    arguments = parser.parse_args()
    if arguments.job in public:
        getattr(public_logs, arguments.job)(arguments.logs)
    elif arguments.job == "scaling":
        promises.scaling()
    elif arguments.job == "promises":
        for plant in arguments.plants or promises.SENSORS:
            promises.promises(plant)
    elif arguments.job == "cheetah":
        for seed in arguments.seeds:
            loop.cheetah(seed)
    else:
        for seed, name in product(arguments.seeds, arguments.plants or loop.FLEETS):
            getattr(loop, arguments.job)(name, seed)
