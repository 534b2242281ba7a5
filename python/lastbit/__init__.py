"""Tells whether a kernel is numerically right, against certified references."""

from lastbit._api import Case, assert_close, assert_conforms, cases, check, judge, qualify, truth
from lastbit._arrays import to_numpy, to_torch
from lastbit._core import InputError
from lastbit._core import version as __version__
from lastbit._kernel import Backend, Kernel, Observed, Unsupported
from lastbit._references import like
from lastbit._report import Finding, Report

__all__ = [
    "Backend",
    "Case",
    "Finding",
    "InputError",
    "Kernel",
    "Observed",
    "Report",
    "Unsupported",
    "__version__",
    "assert_close",
    "assert_conforms",
    "cases",
    "check",
    "judge",
    "like",
    "qualify",
    "to_numpy",
    "to_torch",
    "truth",
]
