"""A library's fault on a reduced input, and its confirmation."""

import signal
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import lastbit


@dataclass(frozen=True)
class Fault:
    cause: str
    call: str
    op: str
    inputs: dict[str, Any]
    got: float
    exact: float
    params: dict[str, Any] = field(default_factory=dict)
    # All that the library gave, if its elements differ. `got` and `exact` are then at `index`.
    outputs: dict[str, Any] | None = None
    index: int = 0
    output: str = "y"


def row(
    cause: str,
    call: str,
    op: str,
    inputs: dict[str, Any],
    outputs: dict[str, Any],
    exact: Any,
    index: int = 0,
    output: str = "y",
    **params: Any,
) -> Fault:
    """One element of an output. `exact` is a Fraction or an mpf."""
    outputs = {name: lastbit.to_numpy(array) for name, array in outputs.items()}
    y = outputs[output]
    rounded = float(np.array(float(exact)).astype(y.dtype))
    got = float(y.flat[index])
    return Fault(cause, call, op, inputs, got, rounded, params, outputs, index, output)


def confirm(fault: Fault) -> None:
    truth = lastbit.truth(fault.op, fault.inputs, **fault.params)[fault.output]
    outputs = fault.outputs or {"y": np.full_like(truth, fault.got)}
    if fault.outputs:
        truth = truth.flat[fault.index].astype(float)
    if not np.array_equal(truth, np.full(truth.shape, fault.exact), equal_nan=True):
        sys.exit(f"{fault.call}: lastbit's truth is {truth}, and the exact value {fault.exact}")
    if lastbit.check(fault.op, fault.inputs, outputs, **fault.params).verdict != "fail":
        sys.exit(f"{fault.call}: the library's {fault.got} does not fail")


def print_confirmed(library: str, found: list[Fault]) -> None:
    print(f"### {library}\n\n| fault | input | got | exact |\n|---|---|---|---|")
    for fault in found:
        confirm(fault)
        print(f"| {fault.cause} | `{fault.call}` | {fault.got!r} | {float(fault.exact)!r} |")
    print()


def outcome_of(program: str) -> str:
    """What it prints, in a process of its own; or the signal or the error that ends it."""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    if ran.returncode < 0:
        return signal.Signals(-ran.returncode).name
    errors = [line for line in ran.stderr.splitlines() if "Error: " in line]
    return errors[-1] if ran.returncode and errors else ran.stdout.strip() or "an error"
