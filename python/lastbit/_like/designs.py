"""The hard values, and the primitives that call for each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lastbit._arrays import Array

SUMS = frozenset({"sum", "product", "cumsum", "scatter_add"})
SPREADS = frozenset({"normalise", "variance"})
EXPONENTIALS = frozenset({"softmax", "logsumexp"})
CURVES = frozenset(
    {"exp", "expm1", "sigmoid", "tanh", "softplus", "erf", "gelu", "gelu_tanh", "silu"}
)
RANKS = frozenset({"top", "top_index"})
ROWS = SUMS | SPREADS | EXPONENTIALS | RANKS | {"cumprod"}


@dataclass(frozen=True)
class Draw:
    """One input's values as rows."""

    random: np.random.Generator
    shape: tuple[int, int]
    spacing: float
    """Of its format's numbers, just above 1."""
    usual: Array
    """Like the example's."""
    is_main: bool
    rows_differ: bool

    def normal(self) -> Array:
        return self.random.standard_normal(self.shape)

    def per_row(self, choices: Any) -> Array:
        """Each in turn, from a random start. Rows that do not differ all take the first."""
        turns = (np.arange(self.shape[0]) + self.random.integers(len(choices))) * self.rows_differ
        return np.asarray(choices, float)[turns % len(choices), None]

    def chance(self, share: float) -> Array:
        return self.random.random(self.shape) < share

    def ramp(self) -> Array:
        return np.linspace(-1, 1, self.shape[1])[None]


@dataclass(frozen=True)
class Design:
    name: str
    variant: str
    values: Callable[[Draw], Array]
    wanted_by: frozenset[str] | None = None
    """Steps, of which a formula needs one. None means any formula."""
    forms: tuple[str, ...] = ("short", "medium")
    takes_all: bool = False
    """Whether the weights get these values too."""
    rows_differ: bool = True
    """False for a reduction that spans several rows, as a group norm's does."""


def _lone_large(draw: Draw) -> Array:
    rows, length = draw.shape
    places = draw.per_row([length - 1, 0, draw.random.integers(length), length // 2]).astype(int)
    values = draw.normal()
    values[np.arange(rows)[:, None], places] = draw.per_row([200, 30, -60])
    return values


def _cancelling(draw: Draw) -> Array:
    """The second half of each row undoes the first, but for small terms."""
    half = draw.shape[1] // 2
    values = np.abs(draw.normal()) * (16 if draw.is_main else 1)
    values[:, half : 2 * half] = values[:, :half] * (-1 if draw.is_main else 1)
    return np.where(draw.chance(0.1), draw.normal() / 8, values) if draw.is_main else values


def _tiny_variance(draw: Draw) -> Any:
    """A few values lie some steps from the rest."""
    steps = max(draw.spacing, 2.0**-12) * draw.random.integers(-2, 3, draw.shape)
    return draw.per_row([300, 1, -70, 0.03]) * (1 + steps * draw.chance(0.25))


def _offset(draw: Draw) -> Array:
    ratio = min(0.5 / draw.spacing, 2000)
    return draw.normal() + draw.per_row([ratio, -ratio / 4, ratio / 16])


def _zeros(draw: Draw) -> Any:
    return draw.usual * draw.chance(0.7) * draw.per_row([1, 0, 1])


def _sweep(draw: Draw) -> Array:
    return np.linspace(-12, 12, draw.usual.size).reshape(draw.shape) + draw.normal() / 100


ONE = ("medium",)
DESIGNS = (
    Design("wide_range", "rows", lambda d: d.normal() * d.per_row(2.0 ** np.arange(-9, 6, 2))),
    Design(
        "wide_range",
        "each",
        lambda d: d.normal() * 2 ** d.random.uniform(-10, 5, d.shape),
        None,
        ONE,
    ),
    Design("wide_range", "sweep", _sweep, CURVES | {"sin", "cos"}, ONE),
    Design("tiny_values", "1e-3", lambda d: d.normal() * d.per_row([3e-3, 5e-4])),
    Design(
        "tiny_values",
        "1e-6",
        lambda d: d.normal() * d.per_row([1e-5, 1e-6, 1e-8]),
        None,
        ("short",),
    ),
    Design("large_values", "30", lambda d: d.normal() * 30, None, ("short",)),
    Design("large_values", "400", lambda d: d.normal() * 400),
    Design("large_values", "1e4", lambda d: d.normal() * 12000, None, ("short",)),
    Design("large_values", "1e6", lambda d: d.normal() * 1e6, None, ("short",)),
    Design("zeros", "", _zeros),
    Design("negative", "", lambda d: -np.abs(d.normal()) - d.per_row([0.5, 8, 150])),
    Design(
        "negative",
        "far",
        lambda d: d.normal() * 40 - d.per_row([2e4, 2e5]),
        EXPONENTIALS | RANKS,
        ("short",),
    ),
    Design("large_offset", "", _offset, SPREADS | EXPONENTIALS | {"sum"}),
    Design("large_offset", "all", _offset, SPREADS | EXPONENTIALS, rows_differ=False),
    Design("tiny_variance", "all", _tiny_variance, SPREADS, ("short",), rows_differ=False),
    Design("tiny_variance", "", _tiny_variance, SPREADS),
    Design(
        "constant_rows", "", lambda d: d.per_row([0.3, -1.7, 100, 1]) * np.ones(d.shape), ROWS, ONE
    ),
    Design("huge_logits", "4", lambda d: d.normal() * 4, EXPONENTIALS, ("medium", "long")),
    Design(
        "huge_logits",
        "100",
        lambda d: d.normal() * 5 + d.per_row([100, -100, 1000]),
        EXPONENTIALS | CURVES,
        ONE,
    ),
    Design(
        "rising",
        "",
        lambda d: d.normal() + d.ramp() * d.per_row([12, -12, 100]),
        ROWS,
        ("medium", "long"),
    ),
    Design("lone_large", "", _lone_large, ROWS, ("medium", "long")),
    Design("cancellation", "", _cancelling, SUMS, ONE, takes_all=True),
    Design(
        "exact_sums",
        "",
        lambda d: d.random.integers(-2, 5, d.shape) * 1.0,
        SUMS,
        ("medium", "long"),
        takes_all=True,
    ),
    Design("one_sign", "", lambda d: np.abs(d.usual), ROWS, ("long",), takes_all=True),
    Design(
        "ties",
        "",
        lambda d: d.random.integers(-3, 4, d.shape) / 2,
        RANKS | {"less", "less_equal", "equal", "nearest", "floor", "maximum"},
        takes_all=True,
    ),
    Design("second_call", "", lambda d: d.usual, None, ONE),
)
