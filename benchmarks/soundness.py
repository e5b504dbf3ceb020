"""The lossless passes on all of ONNX's operator cases, or on many random networks. The tests take a share.

    python -m benchmarks.soundness operators
    python -m benchmarks.soundness random --first 1000 --seeds 5000

Prints each fault, then how many models ran and how many each pass rewrote. Exits with 1 after a fault.
"""

import argparse
import functools
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.soundness.operator_cases import MODULES, cases_of, check_case
from tests.soundness.random_orders import check_seed


def counted(check, item):
    counts = Counter()
    return check(item, counts), counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["operators", "random"])
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    if options.kind == "operators":
        check, items = check_case, [case for module in MODULES for case in cases_of(module)]
    else:
        check, items = check_seed, range(options.first, options.first + options.seeds)
    totals, failed = Counter(), 0
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        for faults, counts in pool.map(functools.partial(counted, check), items, chunksize=4):
            totals += counts
            failed += len(faults)
            for fault in faults:
                print(" ".join(fault.split())[:500], flush=True)
    for label, count in sorted(totals.items()):
        print(f"{count:7}  {label if isinstance(label, str) else ', '.join(label)}")
    print(f"{failed:7}  faults")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
