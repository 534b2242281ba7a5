"""Tells the wheel's build which commands to install: `lastbit`, and each operation's reproducer."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

TABLE = Path(__file__).resolve().parents[1] / "conformance/ops/table.def"


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    ops = re.findall(r"^OPERATION\((\w+)\)$", TABLE.read_text(), re.MULTILINE)
    reproducers = {f"lastbit-repro-{op}": "lastbit._cli:reproduce" for op in [*ops, "formula"]}
    return {"scripts": {"lastbit": "lastbit._cli:main", **reproducers}}
