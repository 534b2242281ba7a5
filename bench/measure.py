"""Times lastbit's side through lastbit-bench, and a peer in this process."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DTYPES: dict[str, Any] = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e8m0": ml_dtypes.float8_e8m0fnu,
    "i64": np.int64,
}


@dataclass(frozen=True)
class Timing:
    """The least time of several repeats, in seconds, and what was computed."""

    cpu: float
    wall: float
    output: Array
    peak_mib: float = 0


@dataclass(frozen=True)
class Timer:
    program: Path
    repeats: int

    def native(self, work: str, inputs: Sequence[Array], threads: int = 1) -> Timing:
        """Runs one entry of the table in work.cpp."""
        names = {np.dtype(dtype): name for name, dtype in DTYPES.items()}
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "output"
            command = [str(self.program), work, str(threads), str(self.repeats), str(output)]
            for number, array in enumerate(inputs):
                path = Path(folder) / str(number)
                array.tofile(path)
                command += [names[array.dtype], ",".join(map(str, array.shape)), str(path)]
            cost = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            values = np.fromfile(output, DTYPES[cost["dtype"]])
        return Timing(cost["cpu"], cost["wall"], values, cost["peak_mib"])

    def python(self, function: Callable[[], Any]) -> Timing:
        cpu = wall = float("inf")
        for _ in range(self.repeats):
            cpu_start, wall_start = time.process_time(), time.perf_counter()
            output = function()
            cpu = min(cpu, time.process_time() - cpu_start)
            wall = min(wall, time.perf_counter() - wall_start)
        return Timing(cpu, wall, np.asarray(output).ravel())
