"""Audits `qualify(like=)`: every sound kernel must pass, and every faulty one should fail.

It also tries two flat tolerances on each example, against the reference in its own types.
"""

import argparse
import fnmatch
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from catalogue import ENTRIES
from entry import Entry
from torch.utils._pytree import tree_leaves, tree_map_only

import lastbit

FLAT: dict[str, dict[str, float]] = {
    "flat 1e-2": {"rtol": 1e-2, "atol": 1e-2},
    "PyTorch's defaults": {},
}
LEAST_CAUGHT = 0.97


def is_close(kernel: Callable[..., Any], entry: Entry, tolerance: dict[str, float]) -> bool:
    def results(function: Callable[..., Any]) -> list[Any]:
        arguments = tree_map_only(torch.Tensor, torch.clone, entry.example())
        returned = function(*arguments, **entry.example_kwargs)
        return [x for x in tree_leaves([returned, arguments]) if isinstance(x, torch.Tensor)]

    try:
        torch.testing.assert_close(results(kernel), results(entry.reference), **tolerance)
    except (AssertionError, RuntimeError):
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'rms_norm*/sound/*'")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tier", default="smoke")
    parser.add_argument("--explain", action="store_true", help="show why a sound kernel failed")
    options = parser.parse_args()
    torch.set_num_threads(1)
    counts: Counter[tuple[str, str]] = Counter()
    for entry in ENTRIES:
        for label, kernels in (("sound", entry.sound), ("faulty", entry.faulty)):
            for name, kernel in kernels.items():
                title = f"{entry.name}/{label}/{name}"
                if not any(fnmatch.fnmatch(title, pattern) for pattern in options.patterns):
                    continue
                start = time.process_time()
                report = lastbit.qualify(
                    kernel,
                    like=entry.reference,
                    example=entry.example(),
                    example_kwargs=entry.example_kwargs,
                    seed=options.seed,
                    tier=options.tier,
                    **entry.options,
                )
                counts[label, "kernels"] += 1
                counts[label, "lastbit"] += not report
                for method, tolerance in FLAT.items():
                    counts[label, method] += not is_close(kernel, entry, tolerance)
                wrong = "  WRONG" * (bool(report) != (label == "sound"))
                seconds = time.process_time() - start
                cost = f"{report.failed_cases} of {report.cases} cases, {seconds:.1f} s"
                print(f"{title}: {report.verdict} ({cost}){wrong}", flush=True)
                if wrong and options.explain:
                    print(report, report.explanation, sep="\n")
    for method in ("lastbit", *FLAT):
        print(
            f"{method}: caught {counts['faulty', method]} of {counts['faulty', 'kernels']}, "
            f"rejected {counts['sound', method]} of {counts['sound', 'kernels']}"
        )
    is_sharp = counts["faulty", "lastbit"] >= LEAST_CAUGHT * counts["faulty", "kernels"]
    return 0 if is_sharp and not counts["sound", "lastbit"] and counts else 1


if __name__ == "__main__":
    sys.exit(main())
