"""Runs a Python kernel on case.safetensors: python repro.py MODULE:FUNCTION. See README.txt."""

import importlib
import json
import math
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np


def read(name: str) -> tuple[dict[str, Any], dict[str, str], bytes]:
    """The entries, the metadata and the data of a safetensors file beside this script."""
    data = Path(__file__).with_name(name).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    return header, header.pop("__metadata__", {}), data[start:]


def array_of(data: bytes, type_name: str, shape: Sequence[int]) -> Any:
    """FP4 has two elements in each byte here, the first in the low half, and one in NumPy."""
    own = type_name in np.sctypeDict
    dtype = type_name if own else getattr(importlib.import_module("ml_dtypes"), type_name)
    codes = np.frombuffer(data, np.uint8)
    if type_name.startswith("float4"):
        codes = np.stack([codes & 15, codes >> 4], axis=-1).ravel()
    return codes.copy().view(dtype).reshape(shape)


def load(name: str) -> tuple[dict[str, Any], dict[str, str]]:
    types = dict(item.split("=") for item in read("expected.safetensors")[1]["numpy_types"].split())
    entries, metadata, data = read(name)
    return {
        key: array_of(data[slice(*entry["data_offsets"])], types[entry["dtype"]], entry["shape"])
        for key, entry in entries.items()
    }, metadata


def values_of(output: Any) -> Any:
    """A NumPy, PyTorch, JAX or CuPy array as f64."""
    type_name = str(getattr(output, "dtype", ""))
    if type_name.endswith("_x2"):
        pairs = output.view(sys.modules["torch"].uint8).cpu().numpy()
        shape = [*pairs.shape[:-1], 2 * pairs.shape[-1]]
        output = array_of(pairs.tobytes(), type_name[len("torch.") : -len("_x2")], shape)
    elif type_name.startswith("torch."):
        output = output.detach().cpu().double().numpy()
    elif hasattr(output, "get"):
        output = output.get()
    return np.asarray(output).astype(np.float64)


def outputs_of(kernel: Any, names: list[str]) -> dict[str, Any] | None:
    """None if the kernel declines the case."""
    inputs, case = load("case.safetensors")
    params = {
        name: float(value) if value in ("inf", "-inf") else value
        for name, value in json.loads(case["params"]).items()
    }
    try:
        if "second_call" in case:
            kernel(load("earlier.safetensors")[0], dict(params))
        returned = kernel(inputs, dict(params))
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
            for name in watch["required_outputs"].split():
                if values_of(outputs[name]).shape != expected[name].shape:
                    raise ValueError(f"{name} must have the shape {expected[name].shape}")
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
    got = float(values_of(outputs[name]).reshape(-1)[flat].astype(expected[name].dtype))
    low, high = float(watch["accepted_low"]), float(watch["accepted_high"])
    right = watch["watched_value"]
    print(f"{name}[{flat}]: got {got}, expected {right}; accepted: {low} to {high}")
    accepted = math.isnan(got) if math.isnan(low) else low <= got <= high
    given = load("given.safetensors")[0] if "given" in watch and not accepted else {}
    for other, before in given.items():
        if not np.array_equal(values_of(outputs[other]), values_of(before), equal_nan=True):
            print(f"{name} is judged given {other}, which has changed; rerun the case with lastbit")
            return 3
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
