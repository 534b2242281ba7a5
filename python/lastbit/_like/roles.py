"""What a formula does with each input, which decides its valid and its hard values."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from lastbit._trace.formula import Formula
from lastbit._trace.recognise import through
from lastbit._trace.values import Node, Value, upstream

ROW_STEPS = {"sum", "variance", "logsumexp", "softmax", "normalise", "cumsum", "cumprod", "top"}
ROW_STEPS |= {"top_index", "product"}
INDEXING = {"gather", "scatter", "scatter_add"}
# Their results are never negative, or do not depend on their argument's sign.
_ANY_SIGN = {"abs", "exp", "softmax", "sigmoid", "softplus", "variance", "normalise", "logsumexp"}
_ANY_SIGN |= {"less", "less_equal", "equal", "top_index"}
_MOVES = {"copy", "where", "assemble", "less", "equal", "constant", "input"}


@dataclass
class Role:
    row_axis: int = -1
    is_main: bool = False
    """It holds the activations, and so gets the hard values."""
    under_root: bool = False
    """Its sign reaches a logarithm or a root."""
    is_taken_from: bool = False
    """As p is in log(1 - p)."""
    divides: bool = False
    is_angle: bool = False
    indexes: int | None = None
    """The length of the shortest axis that it indexes."""
    is_direct_index: bool = True
    needs_distinct: bool = False
    counts_to: int | None = None
    """It is compared with the positions of an axis of that length."""
    marks: set[float] = field(default_factory=set)
    """The constants that it is tested for, such as ignore_index."""


def _inputs(nodes: Iterable[Node]) -> list[Node]:
    return [own for own in nodes if own.step == "input"]


def _signed_sources(value: Value) -> list[Node]:
    found, pending = [], [value.node]
    while pending:
        own = pending.pop()
        keys = {argument.key for argument in own.arguments}
        is_square = own.step == "multiply" and len(keys) == 1
        if own not in found and own.step not in _ANY_SIGN and not is_square:
            found.append(own)
            pending += [argument.node for argument in own.arguments]
    return found


def _row_axis(rows: Value, source: Value) -> int:
    """The axis of an input along which those rows run, as far as elementwise steps show it."""
    seen: Value | None = rows
    while seen and seen.node is not source.node and seen.node.step not in ROW_STEPS:
        nearer = [own for own in seen.node.arguments if source.node in upstream([own.node])]
        fits = nearer and nearer[0].size == seen.node.size
        seen = through(seen, nearer[0]) if fits else None
    if not seen or seen.node is not source.node or not seen.runs:
        return -1
    alike = [i for i, step in enumerate(source.strides) if step == seen.runs[-1][1]]
    return max(alike, key=source.shape.__getitem__, default=-1)


def _note_index(own: Node, roles: dict[Node, Role]) -> None:
    steps = list(upstream([own.arguments[1].node], {"top_index"}))
    for source in _inputs(steps):
        role = roles[source]
        role.indexes = min(role.indexes or own.depth, own.depth)
        role.needs_distinct |= own.step == "scatter"
        # Wrapping a negative index adds the axis's length.
        wraps = [
            x
            for x in steps
            if x.step == "add"
            and any(y.node.options.get("value") == own.depth for y in x.arguments)
        ]
        others = [x for x in steps if x.step not in _MOVES and x not in wraps]
        role.is_direct_index &= not any(source in upstream([x]) for x in others)


def count_misfits(formula: Formula) -> int:
    """Indexings whose positions may be out of range, or must repeat, whatever the inputs hold."""
    count = 0
    for own in formula.nodes():
        if own.step not in INDEXING:
            continue
        for source in upstream([own.arguments[1].node], ROW_STEPS):
            count += source.step == "top_index" and source.depth > own.depth
            count += source.step == "iota" and source.size > own.depth
        count += own.step == "scatter" and own.arguments[1].size > own.size
    return count


def _note_comparison(own: Node, roles: dict[Node, Role]) -> None:
    for a, b in (own.arguments, own.arguments[::-1]):
        for source in _inputs(upstream([a.node], ROW_STEPS | {"gather"})) if a.is_integer else ():
            if b.node.step == "iota":
                roles[source].counts_to = b.node.size
            if own.step == "equal" and b.node.step == "constant" and a.node.step != "equal":
                roles[source].marks.add(b.node.options["value"])


def _note_rows(nodes: list[Node], floats: list[Value], roles: dict[Node, Role]) -> None:
    for own in reversed([own for own in nodes if own.step in ROW_STEPS]):
        for rows in own.arguments:
            for source in floats:
                if source.node in upstream([rows.node], ROW_STEPS):
                    roles[source.node].row_axis = _row_axis(rows, source)
    used = [source for source in floats if source.node in nodes]
    # A product's weights may be its largest input, and so the first input stands for activations.
    has_product = any(own.step == "product" for own in nodes)
    for source in used:
        is_large = 2 * source.size >= max(other.size for other in used)
        roles[source.node].is_main = source.shape == used[0].shape if has_product else is_large


def roles_in(formula: Formula, varied: Iterable[str]) -> dict[str, Role]:
    roles = {value.node: Role() for value in formula.inputs.values()}
    nodes = formula.nodes()
    floats = [formula.inputs[name] for name in varied if not formula.inputs[name].is_integer]
    for own in nodes:
        if own.step in ("log", "log1p", "sqrt", "rsqrt"):
            steps = _signed_sources(own.arguments[0])
            for source in _inputs(steps):
                roles[source].under_root = True
                negated = [x for x in steps if x.step == "negate" and source in upstream([x])]
                roles[source].is_taken_from |= bool(negated)
        if own.step in ("divide", "quotient"):
            for source in _inputs(_signed_sources(own.arguments[1])):
                roles[source].divides = True
        if own.step in ("sin", "cos"):
            for source in _inputs(upstream([own], INDEXING)):
                roles[source].is_angle = True
        if own.step in INDEXING:
            _note_index(own, roles)
        if own.step in ("less", "less_equal", "equal"):
            _note_comparison(own, roles)
    _note_rows(nodes, floats, roles)
    return {name: roles[value.node] for name, value in formula.inputs.items()}
