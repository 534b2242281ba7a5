"""Parameters as the core spells them in JSON, which has no infinities."""

import json
import math
from collections.abc import Mapping
from typing import Any


def params_from(text: str) -> dict[str, Any]:
    return {
        name: float(value) if value in ("inf", "-inf") else value
        for name, value in json.loads(text).items()
    }


def with_infinities_as_text(params: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: str(float(value)) if isinstance(value, float) and math.isinf(value) else value
        for name, value in params.items()
    }
