"""Pruned entries, for libraries that cannot take an index of -1."""

import numpy as np

from lastbit._kernel import Inputs


def with_spare_row(inputs: Inputs) -> Inputs:
    """Pruned entries name one more row, of zeros, and weigh nothing. So they count in a mean."""
    is_pruned = inputs["indices"] < 0
    changed = {"indices": np.where(is_pruned, len(inputs["table"]), inputs["indices"])}
    for name in inputs.keys() & {"table", "momentum"}:
        array = inputs[name]
        changed[name] = np.concatenate([array, np.zeros((1, *array.shape[1:]), array.dtype)])
    if "weights" in inputs:
        changed["weights"] = np.where(is_pruned, np.float32(0), inputs["weights"])
    return inputs | changed
