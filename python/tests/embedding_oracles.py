"""Embedding bags and jagged tensors, as docs/embeddings.md defines them. See oracles.py."""

import itertools
import math
from fractions import Fraction
from functools import reduce

import numpy as np
from oracles import ONE, TYPES, ZERO, add, exact, finite, is_special, mul, root

F32 = np.dtype(np.float32)
plus, times = np.frompyfunc(add, 2, 1), np.frompyfunc(mul, 2, 1)


def _entries(indices, offsets, mode, weights=None):
    """For each entry that is not pruned: its place, its bag, its row, its share and its factor."""
    weights = [ONE] * len(indices) if weights is None else exact(weights)
    for bag, (first, end) in enumerate(itertools.pairwise(offsets.tolist())):
        for entry in range(first, end):
            share = ONE / (end - first) if mode == "mean" else ONE
            if indices[entry] != -1:
                yield entry, bag, int(indices[entry]), share, mul(share, weights[entry])


def embedding_bag(table, out_dtype, bits, table_scale=None, table_bias=None, **bags):
    terms = [exact(table)]
    if table_scale is not None:
        # A bias is a term of its own, which shows only beside an infinite weight.
        terms = [times(terms[0], exact(table_scale)[:, None]), exact(table_bias)[:, None]]
    y = np.full((len(bags["offsets"]) - 1, table.shape[1]), ZERO, object)
    for (_, bag, row, _, factor), rows in itertools.product(_entries(**bags), terms):
        y[bag] = plus(y[bag], times(rows[row], factor))
    return {"y": (np.dtype(TYPES[out_dtype]), y)}


def embedding_bag_backward(table, dy, **bags):
    rows, dy = exact(table), exact(dy)
    dtable = np.full(table.shape, ZERO, object)
    dweights = np.full(len(bags["indices"]), ZERO, object)
    for entry, bag, row, share, factor in _entries(**bags):
        dtable[row] = plus(dtable[row], times(dy[bag], factor))
        dweights[entry] = mul(reduce(add, times(dy[bag], rows[row]), ZERO), share)
    of_weights = {"dweights": (F32, dweights)} if "weights" in bags else {}
    return {"dtable": (table.dtype, dtable)} | of_weights


def _adagrad_factor(m, eps):
    if is_special(m):
        return ZERO if m == math.inf else math.nan
    divisor = root(m) + Fraction(eps)
    return 1 / divisor if divisor else math.inf


def embedding_bag_update(table, dy, optimizer, learning_rate, eps, momentum=None, **bags):
    gradients = embedding_bag_backward(table, dy, **bags)["dtable"][1]
    new_table, m = exact(table), None if momentum is None else exact(momentum)
    for row in set(bags["indices"].tolist()) - {-1}:
        g = gradients[row]
        if optimizer == "rowwise_adagrad":
            m[row] = add(
                m[row],
                mul(finite(reduce(add, times(g, g), ZERO)), ONE / len(g) if len(g) else math.nan),
            )
            g = times(g, _adagrad_factor(m[row], eps))
        new_table[row] = plus(new_table[row], times(g, -Fraction(learning_rate)))
    return {"new_table": (table.dtype, new_table)} | (
        {} if m is None else {"new_momentum": (F32, m)}
    )


def _positions(offsets):
    """For each row of a jagged tensor, its sequence and its place in it."""
    return [(b, i) for b, length in enumerate(np.diff(offsets)) for i in range(length)]


def dense_to_jagged(dense, offsets):
    values, y = exact(dense), np.full((offsets[-1], dense.shape[2]), ZERO, object)
    for t, (b, i) in enumerate(_positions(offsets)):
        if i < dense.shape[1]:
            y[t] = values[b, i]
    return {"y": (dense.dtype, y)}


def jagged_dense_add(x, offsets, dense):
    return {"y": (x.dtype, plus(exact(x), dense_to_jagged(dense, offsets)["y"][1]))}


def jagged_dense_mul(x, offsets, dense):
    return {"y": (x.dtype, times(exact(x), dense_to_jagged(dense, offsets)["y"][1]))}


def jagged_to_padded_dense(x, offsets, max_length, padding_value):
    length = max(np.diff(offsets), default=0) if max_length is None else max_length
    y = np.full((len(offsets) - 1, length, x.shape[1]), exact(np.array(padding_value))[()], object)
    for row, (b, i) in zip(exact(x), _positions(offsets), strict=True):
        if i < length:
            y[b, i] = row
    return {"y": (x.dtype, y)}


def jagged_square_mul(x, lengths, dense):
    values = exact(dense)
    factors = np.array([value for n in lengths for value in values[:n, :n].flat], object)
    return {"y": (x.dtype, times(exact(x), factors))}
