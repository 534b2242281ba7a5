"""Runs a Python kernel on case.safetensors: python repro.py MODULE:FUNCTION. See README.txt."""

import importlib
import json
import math
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

NUMPY_TYPES = {"F64": "f8", "F32": "f4", "F16": "f2", "I64": "i8", "I32": "i4", "BOOL": "?"}
ML_DTYPES = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
}


def load(name: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The tensors and the metadata of a safetensors file beside this script."""
    data = Path(__file__).with_name(name).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    metadata = header.pop("__metadata__")
    tensors = {}
    for key, entry in header.items():
        dtype = NUMPY_TYPES.get(entry["dtype"]) or getattr(
            importlib.import_module("ml_dtypes"), ML_DTYPES[entry["dtype"]]
        )
        first, end = (start + offset for offset in entry["data_offsets"])
        tensors[key] = np.frombuffer(data[first:end], dtype).reshape(entry["shape"]).copy()
    return tensors, metadata


def outputs_of(kernel: Any, names: list[str]) -> dict[str, Any] | None:
    """None if the kernel declines the case."""
    inputs, case = load("case.safetensors")
    try:
        if "second_call" in case:
            kernel(load("earlier.safetensors")[0], json.loads(case["params"]))
        returned = kernel(inputs, json.loads(case["params"]))
    except Exception as error:
        if type(error).__name__ == "Unsupported":
            return None
        raise
    # A lastbit.Observed holds the outputs.
    returned = getattr(returned, "outputs", returned)
    if returned is NotImplemented:
        return None
    if isinstance(returned, Mapping):
        return dict(returned)
    return dict(zip(names, returned if isinstance(returned, tuple) else [returned], strict=False))


def main() -> int:
    if len(sys.argv) != 2 or ":" not in sys.argv[1]:
        print(__doc__, file=sys.stderr)
        return 2
    module, function = sys.argv[1].split(":", 1)
    sys.path.insert(0, "")
    expected, watch = load("expected.safetensors")
    kernel = getattr(importlib.import_module(module), function)
    names = watch["outputs"].split()
    try:
        outputs = outputs_of(getattr(kernel, "function", kernel), names)
        # An output that is missing or misshapen is a fault of this kind too.
        if outputs is not None and watch["fault"] == "runtime":
            shape = expected[names[0]].shape
            if np.shape(outputs[names[0]]) != shape:
                raise ValueError(f"{names[0]} must have the shape {shape}")
    except (Exception, SystemExit):
        traceback.print_exc()
        print("the kernel failed")
        return 1
    if outputs is None:
        print("the kernel declines the case", file=sys.stderr)
        return 2

    name, flat = watch["watched_output"], int(watch["watched_index"])
    if flat < 0 and watch["fault"] not in ("", "runtime", "crash", "timeout"):
        print(f"this script cannot see {watch['fault']}; rerun the case with lastbit")
        return 3
    if flat < 0:
        print("the kernel returned; the fault is at no element, so nothing else is tested")
        return 0
    output = outputs[name]
    value = np.float64(float(output.reshape(-1)[flat]))
    got = float(value.astype(expected[name].dtype))
    low, high = float(watch["accepted_low"]), float(watch["accepted_high"])
    right = float(expected[name].reshape(-1)[flat])
    print(f"{name}[{flat}]: got {got}, expected {right}; accepted: {low} to {high}")
    accepted = math.isnan(got) if math.isnan(low) else low <= got <= high
    print("the fault does not show" if accepted else "the fault shows")
    return 0 if accepted else 1


if __name__ == "__main__":
    # Python's own status for an exception is 1, which here means that the fault shows.
    try:
        status = main()
    except (Exception, SystemExit):
        traceback.print_exc()
        status = 2
    sys.exit(status)
