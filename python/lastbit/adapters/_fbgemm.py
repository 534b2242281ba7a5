"""The back end of FBGEMM's kernels. Each of its packages has only some of them."""

import importlib
from dataclasses import replace

from lastbit._kernel import Backend
from lastbit.adapters import _fbgemm_embeddings, _fbgemm_gemm, _fbgemm_jagged
from lastbit.adapters._torch_device import described

_FAMILIES = {
    "FP8 operators": _fbgemm_gemm,
    "embedding bags": _fbgemm_embeddings,
    "jagged operators": _fbgemm_jagged,
}


def backend() -> Backend:
    kernels, reasons = [], []
    for title, family in _FAMILIES.items():
        try:
            family.require()
        except (AttributeError, ImportError, OSError, RuntimeError) as error:
            reasons.append(f"its {title} cannot run: {error}")
        else:
            kernels += family.kernels()
    if not kernels:
        return Backend("fbgemm", unavailable="; ".join(reasons))
    version = importlib.import_module("fbgemm_gpu").__version__
    return replace(described("fbgemm", kernels, f"FBGEMM {version}, "), notes="; ".join(reasons))
