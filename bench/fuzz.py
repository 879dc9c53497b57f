"""Generated programs against their plain execution, for each use of the source rewriter; and
saved files with random damage.

python bench/fuzz.py [--seconds 20] [--first 1000] [frames] [masks] [live] [files]
"""

import argparse
import importlib
import sys
import time
import warnings
from pathlib import Path

CHECKS = {
    "frames": "test_programs.test_frames_and_replay_agree_with_plain_execution",
    "masks": "test_programs.graph_agrees",
    "live": "test_programs.test_a_live_model_agrees_with_plain_execution",
    "files": "test_damaged_files.survives_damage",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uses", nargs="*", default=list(CHECKS))
    parser.add_argument("--seconds", type=float, default=20, help="of processor time, for each use")
    parser.add_argument("--first", type=int, default=1000, help="the seed of the first program")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "python"))
    failures = 0
    for use in options.uses:
        module, _, name = CHECKS[use].partition(".")
        check = getattr(importlib.import_module(module), name)
        seed, end = options.first, time.process_time() + options.seconds
        while time.process_time() < end:
            try:
                check(seed)
            except Exception as error:
                failures += 1
                print(f"{use}, seed {seed}: {error!r:.300}", flush=True)
            seed += 1
        print(f"{use}: {seed - options.first} cases", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
