"""References with sound and faulty kernels, for measuring lastbit's misses and false alarms.

A model wrote and labelled them from the manual alone, without seeing lastbit's cases or verdicts.
A sound kernel keeps the `default` contract on every input. A faulty one breaks it on some finite
input of modest size, though perhaps not on the example.
"""

import backward
import layers
import norms
import products
import routing
import softmaxes
from entry import Entry

ENTRIES: list[Entry] = [
    *norms.ENTRIES,
    *softmaxes.ENTRIES,
    *products.ENTRIES,
    *layers.ENTRIES,
    *routing.ENTRIES,
    *backward.ENTRIES,
]
