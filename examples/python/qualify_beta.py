"""Qualifies two ways to compute beta in float32. Needs SciPy.

Both decline NaNs and negative arguments, which leaves some designs untested. So the sound one is
`incomplete`, and does not pass.
"""

from typing import Any

import numpy as np
from scipy.special import gammaln

import lastbit


def log_gamma_beta(inputs: dict[str, Any], working_format: type) -> dict[str, Any]:
    a, b = (inputs[name].astype(working_format) for name in ("a", "b"))
    if not np.all((a > 0) & (a < 1000) & (b > 0) & (b < 1000)):
        raise lastbit.Unsupported("arguments between 0 and 1000 only")
    with np.errstate(over="ignore"):
        return {"y": np.exp(gammaln(a) + gammaln(b) - gammaln(a + b)).astype(np.float32)}


wide = lastbit.qualify(lambda x, params: log_gamma_beta(x, np.float64), op="beta", dtype="f32")
print(f"worked in float64: {wide!r}")

narrow = lastbit.qualify(lambda x, params: log_gamma_beta(x, np.float32), op="beta", dtype="f32")
print(f"worked in float32: {narrow!r}\n\n{narrow.explanation}")
