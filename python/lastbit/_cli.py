"""The `lastbit` command and the reproducers: the core's own, with Python's back ends added."""

import signal
import sys
from pathlib import Path

from lastbit import _core, adapters
from lastbit._binding import bind_named
from lastbit._cluster import qualify_on_cluster
from lastbit._naming import is_python_backend
from lastbit._session import Binding


def _load(name: str) -> Binding | str | None:
    """The back end, or what is wrong with its name, or None if it is for the core to find."""
    if not is_python_backend(name):
        return None
    try:
        # As with a plug-in, a crash or a hang must not cost the other results.
        return bind_named(name, isolate=True)
    except _core.InputError as error:
        return str(error)


def _run(repro_op: str) -> int:
    # Python's own handler would not be heard until the core returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if any(argument != argument.encode(errors="replace").decode() for argument in sys.argv):
        print("lastbit: an argument is not valid UTF-8", file=sys.stderr)
        return 2
    arguments = sys.argv[1:]
    names = {argument.partition("=")[0] for argument in arguments}
    if arguments[:1] != ["qualify"] or "--scheduler" not in names or "--help" in names:
        return _core.run_command(repro_op, arguments, adapters.NAMES, _load)
    try:
        return qualify_on_cluster(
            arguments[1:], lambda merge: _core.run_command("", merge, adapters.NAMES, _load)
        )
    except _core.InputError as error:
        print(_core.printable(f"lastbit: {error}"), file=sys.stderr)
        return 2


def main() -> int:
    return _run("")


def reproduce() -> int:
    return _run(Path(sys.argv[0]).name.removeprefix("lastbit-repro-"))
