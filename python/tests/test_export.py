"""Packed FP4 through the plug-in ABI, and the programs that `--export` writes for it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
COMPILE = [os.environ.get("CC", "cc"), "-Wall", "-Wextra", "-Werror"]
RANDOM = np.random.default_rng(1)
# Each case's parameters, and each tensor's dtype, shape and bytes.
CASES = {
    "gemm": (
        {"out_dtype": "f32"},
        {name: ("F4", [3, 64], RANDOM.bytes(96)) for name in "ab"}
        | {f"{name}_scale": ("F8_E8M0", [3, 2], bytes(range(124, 130))) for name in "ab"},
    ),
    "quantize": (
        {"out_dtype": "e2m1", "scale_dtype": "e8m0", "scale_rule": "floor", "block": [1, 32]},
        {"x": ("F32", [3, 64], RANDOM.standard_normal(192, np.float32).tobytes())},
    ),
}
KERNELS = """
import lastbit

def mended(inputs, params):
    return lastbit.truth("quantize", inputs, **params)

def negates(inputs, params):
    outputs = mended(inputs, params)
    return -outputs["y"], outputs["scale"]

def negates_beside_another_scale(inputs, params):
    y, scale = negates(inputs, params)
    return y, (2 * scale.astype(float)).astype(scale.dtype)

def mended_in_torch(inputs, params):
    return {name: lastbit.to_torch(array) for name, array in mended(inputs, params).items()}

def has_no_scale(inputs, params):
    return mended(inputs, params)["y"]
"""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    module = tmp_path_factory.mktemp("plugin") / "mxfp4.so"
    sources = [f"-I{HERE.parents[1]}/device/api", HERE / "mxfp4_plugin.c"]
    subprocess.run([*COMPILE, "-shared", "-fPIC", *sources, "-o", module, "-lm"], check=True)
    return str(module)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "quantisers.py").write_text(KERNELS)
    return folder


def write_case(path, op, layout):
    params, tensors = CASES[op]
    header, data = {"__metadata__": {"op": op, "params": json.dumps(params), "layout": layout}}, b""
    for name, (dtype, shape, own) in tensors.items():
        offsets = [len(data), len(data) + len(own)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += own
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


@pytest.fixture
def export(quick_command, tmp_path):
    def run(op, kernel, finding, layout="contiguous"):
        write_case(tmp_path / "case", op, layout)
        done = quick_command(f"lastbit-repro-{op}", "case", *kernel, "--export", "bug")
        assert done.returncode == 1, done.stderr
        assert finding in done.stdout
        return tmp_path / "bug"

    return run


@pytest.mark.parametrize("op", CASES)
def test_a_plug_in_that_follows_the_header_is_right(command, tmp_path, plugin, op):
    params = [f"--param={key}={json.dumps(value)}" for key, value in CASES[op][0].items()]
    selection = ["--op", op, "--shape", "3x5x96" if op == "gemm" else "3x96", *params]
    run = command("lastbit", "qualify", "--plugin", plugin, *selection, "--jobs", "1")
    report = json.loads((tmp_path / "lastbit-report/report.json").read_text())
    assert report["findings"] == [], run.stdout
    assert len({each.get("layout") for each in report["results"] if each["status"] == "pass"}) > 1


@pytest.mark.parametrize(
    ("op", "fault", "finding", "layout"),
    [
        ("gemm", "halves", "y[", "padded"),
        ("quantize", "halves", "y[", "unaligned"),
        ("quantize", "scale", "scale[", "transposed"),
        ("quantize", "last", "y[", "contiguous"),
    ],
)
def test_the_c_program_shows_a_fault_until_it_is_mended(
    export, plugin, monkeypatch, op, fault, finding, layout
):
    monkeypatch.setenv("FAULT", fault)
    folder = export(op, ["--plugin", plugin], finding, layout)
    subprocess.run(
        [*COMPILE, "-I.", "repro.c", "-o", "repro", "-ldl", "-lm"], cwd=folder, check=True
    )
    assert subprocess.run([folder / "repro", plugin]).returncode == 1
    monkeypatch.delenv("FAULT")
    assert subprocess.run([folder / "repro", plugin]).returncode == 0


@pytest.mark.parametrize(
    ("finding", "statuses"),
    [
        ("y[", {"negates": 1, "mended": 0, "negates_beside_another_scale": 3}),
        ("'scale' is missing", {"has_no_scale": 1}),
        pytest.param("y[", {"negates": 1, "mended_in_torch": 0}, marks=pytest.mark.frameworks),
    ],
    ids=["codes", "missing", "torch"],
)
def test_the_python_script_does_too(export, kernels, finding, statuses):
    kernel = ["--backend", f"{kernels}/quantisers.py:{next(iter(statuses))}"]
    folder = export("quantize", kernel, finding)
    for name, status in statuses.items():
        run = subprocess.run(
            [sys.executable, folder / "repro.py", f"quantisers:{name}"], cwd=kernels
        )
        assert run.returncode == status, name
