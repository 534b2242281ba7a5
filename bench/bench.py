"""Prints the speed table of docs/speed.md: lastbit against its peers, one core against one core."""

import argparse
import os
import statistics
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

# The peers read these as they load.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
# NumPy deserves its best kernel, which the environment or an unknown processor can deny it.
if "avx512vl" in Path("/proc/cpuinfo").read_text():
    os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"

import formula_rows
import numpy as np
import rows
from measure import DTYPES, Timer, Timing
from rows import Row

TWO_CORE_TARGET = 1.7
ROWS: dict[str, Callable[[float], Row]] = {
    "beta-f32": rows.beta_f32,
    "beta-mpfr": rows.beta_mpfr,
    "beta-f64": rows.beta_f64,
    "quantile": rows.quantile,
    "rankdata": rows.rankdata,
    "gemm": rows.gemm,
    "attention": rows.attention,
    "paged": rows.paged,
    "paged-decode": rows.paged_decode,
    "packed": rows.packed,
    "long-head": rows.long_head,
    "cancelling-bf16": partial(rows.cancelling, "bf16"),
    "cancelling-f32": partial(rows.cancelling, "f32"),
    "cancelling-f64": partial(rows.cancelling, "f64"),
    "failing-gemm": lambda size: rows.failing(rows.gemm(size)),
    "failing-attention": lambda size: rows.failing(rows.attention(size)),
    "compare": rows.compare,
    "bf16-gemm": formula_rows.plain_gemm,
    "block-fp8-gemm": formula_rows.block_fp8_gemm,
    "mxfp4-gemm": formula_rows.mxfp4_gemm,
    **{op: partial(formula_rows.fused, op) for op in formula_rows.FUSED},
    "backward-bf16": partial(formula_rows.attention_backward, "bf16", 1 / 3),
    "backward-f32": partial(formula_rows.attention_backward, "f32", None),
    "embedding_bag": formula_rows.embedding_bag,
}


def print_cells(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def pace(speed_up: float) -> str:
    if speed_up <= 1:
        return f"{1 / speed_up:.2f}x its time"
    return f"{speed_up:,.{1 if speed_up < 100 else 0}f}x faster"


def require_agreement(row: Row, ours: Timing, theirs: Timing) -> None:
    """A time means nothing unless both sides did the same job."""
    if row.agreement is None:
        return
    count = min(ours.output.size, theirs.output.size)
    expected = ours.output[:count].astype(np.float64)
    allowed = row.agreement * (np.abs(expected) + np.median(np.abs(expected)))
    if not np.all(np.abs(theirs.output[:count] - expected) <= allowed):
        sys.exit(f"{row.title}: the values differ from those of {row.peer_title}")


def cost_of(timing: Timing) -> Timing:
    """Keeping every output would push later turns onto memory that is slow to fault in."""
    return replace(timing, output=np.empty(0))


def print_row(row: Row, timer: Timer, rounds: int) -> None:
    """The sides take turns, so that a busy spell on a shared machine does not fall on just one."""
    ones, twos, peers, missing = [], [], [], None
    for _ in range(rounds):
        one = timer.native(row.work, row.inputs)
        ones.append(cost_of(one))
        twos.append(cost_of(timer.native(row.work, row.inputs, threads=2)))
        try:
            peer = row.peer(timer)
        except ModuleNotFoundError as error:
            missing = error.name
        else:
            require_agreement(row, one, peer)
            peers.append(cost_of(peer))
    ours = min(ones, key=lambda timing: timing.cpu)
    two_cores = min(twos, key=lambda timing: timing.wall)
    # On a shared machine one core is quiet more often than two are, so the best times of all turns
    # are from different conditions. Those of one turn are from much the same.
    gain = statistics.median(one.wall / two.wall for one, two in zip(ones, twos, strict=True))
    if not peers:
        comparison = ["", f"skipped: {missing} is not installed", ""]
    else:
        theirs = min(peers, key=lambda timing: timing.cpu)
        ratio = theirs.cpu / ours.cpu
        target = "none"
        if row.target is not None:
            target = f"{pace(row.target)}: {'met' if ratio >= row.target else 'missed'}"
        comparison = [f"{theirs.cpu * 1000:,.0f}", pace(ratio), target]
    print_cells(
        row.title,
        row.peer_title,
        f"{ours.cpu * 1000:,.1f}",
        *comparison,
        f"{gain:.2f}x: {'met' if gain >= TWO_CORE_TARGET else 'missed'}",
        f"{min(one.wall for one in ones) / two_cores.wall:.2f}x",
        f"{two_cores.peak_mib:,.0f}",
    )


def print_sweeps(program: Path, every: int) -> None:
    for dtype in ("f16", "bf16"):
        patterns = np.random.default_rng(1).permutation(2**16)[: 2**16 // every]
        firsts = patterns.astype(np.uint16).view(DTYPES[dtype])
        timing = Timer(program, repeats=1).native("beta-sweep", [firsts], threads=2)
        pairs = int(timing.output[0])
        print(
            f"beta, {dtype}, {pairs:,} pairs on two threads: {timing.wall:.1f} s, "
            f"{timing.cpu:.1f} s of CPU, {timing.peak_mib:.0f} MiB; "
            f"for all 2^32 that is {timing.wall * 2**32 / pairs:.0f} s, "
            f"{timing.cpu * 2**32 / pairs:.0f} s of CPU"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}")
    default_program = Path(__file__).resolve().parent.parent / "build" / "lastbit-bench"
    parser.add_argument("--program", type=Path, default=default_program)
    parser.add_argument("--rounds", type=int, default=9, help="turns that each side takes")
    parser.add_argument("--repeats", type=int, default=2, help="in a turn; the least time counts")
    parser.add_argument("--size", type=float, default=1, help="multiplies the work of each row")
    parser.add_argument(
        "--sweep",
        type=int,
        choices=[2**i for i in range(11)],
        metavar="N",
        help="instead of the table, time beta on one in N (a power of two) of all 16-bit pairs",
    )
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
    if min(options.rounds, options.repeats) < 1 or not options.size >= 0.001:
        parser.error("--rounds and --repeats must be at least 1, and --size at least 0.001")
    if not options.program.is_file():
        parser.error(f"{options.program} is missing; ./run bench builds it")
    if options.sweep:
        print_sweeps(options.program, options.sweep)
        return
    titles = ["work", "peer", "lastbit ms", "peer ms", "measured", "target"]
    titles += ["two cores, median", "two cores, best", "MiB"]
    print_cells(*titles)
    print_cells(*["---"] * len(titles))
    for name in options.rows or ROWS:
        print_row(ROWS[name](options.size), Timer(options.program, options.repeats), options.rounds)


if __name__ == "__main__":
    main()
