"""Runs a back end's kernels in a spawned process, which may crash or hang."""

import contextlib
import ctypes
import math
import os
import pickle
import signal
import socket
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from lastbit._arrays import Packed
from lastbit._core import InputError
from lastbit._guards import Placements
from lastbit._kernel import Kernel
from lastbit._session import Execution, LocalSession, describe

# Importing a framework, and compiling a kernel for a new shape, take a while.
_START_SECONDS = 120.0
_BASE_SECONDS = 60.0
_SECONDS_PER_ELEMENT = 5e-5
_CHANNEL = 3
_PR_SET_PDEATHSIG = 1
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; import lastbit._isolation as i; i.serve()"


# Runs in the child. It gives the kernels, and a greeting for the parent.
Loader = Callable[[], tuple[Sequence[Kernel], Any]]


def serve() -> None:
    """The child's main function."""
    # A kernel that hangs must not outlive a parent that is killed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.set_inheritable(_CHANNEL, False)
    channel = Connection(_CHANNEL)
    with contextlib.suppress(EOFError, ConnectionError):
        pickled = channel.recv_bytes()
        try:
            kernels, greeting = pickle.loads(pickled)()
        except Exception as error:
            channel.send((str(error) if isinstance(error, InputError) else describe(error), None))
            return
        sys.stdout.flush()
        channel.send(("", greeting))
        session = LocalSession(kernels)
        while True:
            execution = session.run(*channel.recv())
            sys.stdout.flush()
            channel.send(execution)


class _Child:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            # Not fork, which CUDA and JAX do not survive, and not multiprocessing, which would run
            # the user's main script again. In a group of its own, Ctrl-C does not reach it.
            self._process = os.posix_spawn(
                sys.executable,
                [sys.executable, "-c", _BOOTSTRAP, *map(str, sys.path)],
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), _CHANNEL),
                    # What a kernel prints must not end up inside JSON on standard output.
                    (os.POSIX_SPAWN_DUP2, 2, 1),
                ],
                setpgroup=0,
            )
            self._channel = Connection(ours.detach())

    def ask(self, request: bytes, seconds: float) -> Any:
        self._channel.send_bytes(request)
        if not self._channel.poll(min(seconds, 1e6)):
            raise TimeoutError
        return self._channel.recv()

    def end(self, patience: float = 1.0) -> str:
        """Says how it ended. A sound child leaves as soon as its channel closes."""
        self._channel.close()
        deadline = time.monotonic() + patience
        while not (waited := os.waitpid(self._process, os.WNOHANG))[0]:
            if time.monotonic() > deadline:
                os.killpg(self._process, signal.SIGKILL)
            time.sleep(0.002)
        code = os.waitstatus_to_exitcode(waited[1])
        if code < 0:
            return f"was ended by signal {-code} ({signal.strsignal(-code)})"
        return f"exited with status {code}"


class IsolatedSession:
    def __init__(self, pickled_loader: bytes) -> None:
        self._pickled_loader = pickled_loader
        self._child: _Child | None = None

    def _start(self) -> tuple[_Child, str]:
        """The child, and why it did not start if it did not."""
        child = self._child = _Child()
        self._finalizer = weakref.finalize(self, child.end)
        try:
            refusal, _ = child.ask(self._pickled_loader, _START_SECONDS)
        except TimeoutError:
            refusal = f"it hung for {_START_SECONDS:g} s"
        except (EOFError, ConnectionError):
            return child, f"it {self._end(child)}"
        if refusal:
            self._end(child)
        return child, refusal

    def _end(self, child: _Child, patience: float = 1.0) -> str:
        self._finalizer.detach()
        self._child = None
        return child.end(patience)

    def run(
        self, kernel: int, inputs: Packed, params: str, placements: Placements, timeout: float
    ) -> Execution:
        child, refusal = (self._child, "") if self._child else self._start()
        if refusal:
            return Execution("incomplete", f"the kernel's process did not start: {refusal}")
        elements = sum(math.prod(shape) for _, shape, _ in inputs.values())
        seconds = timeout or _BASE_SECONDS + _SECONDS_PER_ELEMENT * elements
        try:
            execution = child.ask(pickle.dumps((kernel, inputs, params, placements, 0)), seconds)
        except TimeoutError:
            self._end(child, patience=0)
            return Execution("fail", f"the kernel did not finish within {seconds:.3g} s", "timeout")
        except (EOFError, ConnectionError):
            return Execution("fail", f"the kernel's process {self._end(child)}", "crash")
        except BaseException:
            self._end(child, patience=0)
            raise
        assert isinstance(execution, Execution)
        # An error on a GPU is sticky, and would fail every later case.
        if execution.status == "fail" and any(
            vendor in execution.message for vendor in ("CUDA", "HIP")
        ):
            self._end(child)
        return execution


def pickled(loader: Loader) -> bytes:
    try:
        return bytes(cloudpickle.dumps(loader))
    except Exception as error:
        raise InputError(f"the kernel cannot be sent to another process: {error}") from error


def greeting_of(pickled_loader: bytes, name: str) -> Any:
    """Loads once, with no limit on the time, since an import may compile an extension."""
    child = _Child()
    try:
        refusal, greeting = child.ask(pickled_loader, math.inf)
    except (EOFError, ConnectionError):
        raise InputError(f"cannot load {name}: its process {child.end()}") from None
    except BaseException:
        child.end(patience=0)
        raise
    child.end()
    if refusal:
        raise InputError(refusal)
    return greeting
