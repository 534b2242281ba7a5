"""Prints the memory table of docs/speed.md: the peaks of `lastbit truth` and `lastbit check`."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import large_cases

MIB = 2**20
# What `lastbit cases` is given.
CASES = [
    "--op fp8_gemm --dtype e4m3 --shape 4412x4412x4412",
    "--op fp8_gemm --dtype e4m3 --shape 10000x10000x64",
    "--op fp8_gemm --dtype e4m3 --shape 10000x10000x64 --param out_dtype=f32",
    "--op fp8_gemm_grouped --dtype e5m2 --shape 16x2048x2048x128",
    "--op beta --dtype f32 --shape 83886080",
    "--op beta --dtype f16 --shape 83886080",
    "--op quantile --dtype f32 --shape 100000000",
    "--op quantile --dtype f16 --shape 200000000",
    "--op quantile --dtype bf16 --shape 4000000x4",
    "--op rankdata --dtype f32 --shape 100000000",
    "--op attention --dtype bf16 --shape 1x2x2x16384x16384x128 --param causal=top_left",
    "--op attention --dtype bf16 --shape 8x32x8x1024x128x128",
    "--op attention --dtype bf16 --shape 1x1x1x1x131072x128",
    "--op attention --dtype bf16 --shape 1x1x1x1x1048576x128",
    "--op attention --dtype bf16 --shape 1x1x1x256x1048576x128",
    "--op attention --dtype f32 --shape 1x1x1x64x131072x128",
    "--op attention --dtype bf16 --shape 1x1x1x131072x131072x128"
    " --param causal=top_left --param window=[255,0]",
    "--op gemm --dtype bf16 --shape 4096x4096x4096",
    "--op gemm_grouped --dtype bf16 --shape 16x4096x2048x1024",
    "--op quantize --dtype bf16 --shape 8192x8192",
    "--op softmax --dtype bf16 --shape 512x131072",
    "--op softmax --dtype bf16 --shape 16x4194304",
    "--op cross_entropy --dtype bf16 --shape 512x131072",
    "--op rms_norm --dtype bf16 --shape 8192x8192",
    "--op rope --dtype bf16 --shape 16384x32x128",
]


def peak_mib(*command: str | Path) -> float:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{shlex.join(map(str, command))} failed")
    return usage.ru_maxrss / 1024


def generated(program: Path, selection: list[str], folder: Path) -> Path:
    make = [str(program), "cases", *selection, "--jobs", "1", "--out", str(folder)]
    subprocess.run(make, check=True, stderr=subprocess.DEVNULL)
    return min(folder.glob("*random*"))


def print_row(program: Path, title: str, make: Callable[[Path], Path]) -> None:
    with tempfile.TemporaryDirectory() as name:
        case, truth = make(Path(name)), Path(name) / "truth"
        peaks = [
            peak_mib(program, "truth", case, "--out", truth, "--jobs", "2"),
            peak_mib(program, "check", case, truth, "--jobs", "2"),
        ]
        files = (case.stat().st_size + truth.stat().st_size) / MIB
    limit = 3 * files + 256
    figures = " | ".join(f"{figure:,.0f}" for figure in (files, *peaks, limit))
    print(f"| {title} | {figures}: {'met' if max(peaks) <= limit else 'missed'} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only cases with all of these; A/B is either")
    default_program = Path(__file__).resolve().parent.parent / "build" / "lastbit"
    parser.add_argument("--program", type=Path, default=default_program)
    options = parser.parse_args()
    makers: dict[str, Callable[[Path], Path]] = {}
    for selection in map(str.split, CASES):
        title = ", ".join(word for word in selection if not word.startswith("--"))
        makers[title] = partial(generated, options.program, selection)
    makers |= {title: partial(large_cases.written, title) for title in large_cases.CASES}
    wanted = [set(each.split("/")) for each in options.words]
    chosen = [title for title in makers if all(each & set(title.split(", ")) for each in wanted)]
    if not chosen:
        parser.error(f"no case has all of: {' '.join(options.words)}")
    print("| case | inputs and outputs | `truth` | `check` | limit |\n|---|---|---|---|---|")
    for title in chosen:
        print_row(options.program, title, makers[title])


if __name__ == "__main__":
    main()
