"""`lastbit qualify --scheduler`: shards are Dask tasks, and `lastbit merge` joins them."""

import argparse
import fcntl
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lastbit._core import InputError, printable

_INCOMPLETE = 3
_GPU_RESOURCE = "GPU"
_SHARDS_PER_WORKER = 4
_REQUEST_OPENING = '{"format": 1, "arguments": '
# A shard must not outlive a worker that is killed, and go on using its GPU.
_BOOTSTRAP = (
    "import ctypes, sys; ctypes.CDLL(None).prctl(1, 9); "
    "from lastbit._cli import main; sys.exit(main())"
)


@dataclass(frozen=True)
class Outcome:
    status: int
    message: str
    archive: bytes
    """The shard's folder as a zip file. Empty unless its run finished."""


def run_shard(arguments: Sequence[str], folder: str) -> Outcome:
    """Runs on a worker, in the client's folder if this machine has one of that name."""
    with tempfile.TemporaryDirectory(prefix="lastbit-") as scratch:
        out = Path(scratch, "out")
        run = subprocess.run(
            [sys.executable, "-c", _BOOTSTRAP, "qualify", *arguments, "--out", str(out)],
            cwd=folder if os.path.isdir(folder) else None,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            check=False,
        )
        finished = (out / "report.json").exists() and not (out / "unfinished").exists()
        # A back end that does not load on this worker must not cost an earlier report.
        report = json.loads((out / "report.json").read_text()) if finished else {}
        if finished and report["gaps"] and not report["results"]:
            return Outcome(run.returncode, report["gaps"][0], b"")
        archive = Path(shutil.make_archive(str(out), "zip", out)).read_bytes() if finished else b""
    return Outcome(run.returncode, (run.stderr.strip().splitlines() or [""])[-1], archive)


def _options(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Those for the client, and the rest, which each shard gets."""
    parser = argparse.ArgumentParser("lastbit qualify", add_help=False, allow_abbrev=False)
    parser.add_argument("--scheduler", required=True)
    parser.add_argument("--shards", type=int)
    parser.add_argument("--resource")
    parser.add_argument("--wait", type=float, default=120)
    parser.add_argument("--out", type=Path, default=Path("lastbit-report"))
    parser.add_argument("--resume", action="store_true")
    for name in ("--shard", "--waivers", "--plan", "--baseline"):
        parser.add_argument(name)
    options, rest = parser.parse_known_args(arguments)
    if options.shard:
        raise InputError("--scheduler makes the shards itself, so it does not take --shard")
    if options.shards is not None and not 1 <= options.shards <= 10_000:
        raise InputError(f"--shards takes a number from 1 to 10000, not {options.shards}")
    if not 0 < options.wait < 1e6:
        raise InputError(f"--wait takes a positive number of seconds, not {options.wait}")
    for file in (options.waivers, options.plan, options.baseline):
        if file and not os.path.exists(file):
            raise InputError(f"{file}: no such file")
    return options, rest


def _say(message: str) -> None:
    print(printable(f"lastbit: {message}"), file=sys.stderr)


class _Shards:
    """The shards that have come back, each in a folder that appears whole or not at all."""

    def __init__(self, out: Path) -> None:
        self.folder = out / "unfinished-shards"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{out}: another run is writing here") from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        self.count = 0
        self._request = self.folder / "request.json"
        opening = self._request.read_bytes() if self._request.is_file() else b""
        if any(self.folder.iterdir()) and not opening.startswith(_REQUEST_OPENING.encode()):
            raise InputError(
                f"{self.folder}: lastbit works in a folder of this name, and did not make this "
                "one; move it, or choose another --out"
            )

    def _ask(self, arguments: Sequence[str] | None, count: int) -> None:
        self._request.write_text(json.dumps({"format": 1, "arguments": arguments, "shards": count}))

    def _clear(self) -> None:
        # From here on no run can be resumed, but the folder still shows that it is ours.
        self._ask(None, 0)
        for part in self.folder.iterdir():
            is_ours = part.name.startswith(".lastbit-") or (part / "report.json").is_file()
            if is_ours and re.fullmatch(r"\d+|report|\.lastbit-.*", part.name):
                shutil.rmtree(part)

    def remove(self) -> None:
        self._clear()
        if list(self.folder.iterdir()) == [self._request]:
            self._request.unlink()
            self.folder.rmdir()

    def begin(self, arguments: Sequence[str], count: int, *, resume: bool) -> None:
        request = self._request
        if resume and request.exists() and '"arguments": null' not in request.read_text():
            try:
                earlier = json.loads(request.read_text())
                same, self.count = earlier["arguments"] == list(arguments), int(earlier["shards"])
            except (ValueError, KeyError, TypeError):
                same = False
            if not same:
                raise InputError(f"cannot resume the run in {self.folder}: it had other options")
            return
        self._clear()
        self.count = count
        self._ask(arguments, count)

    def absent(self) -> list[int]:
        return [i for i in range(1, self.count + 1) if not (self.folder / str(i)).exists()]

    def present(self) -> list[str]:
        parts = (self.folder / str(i) for i in range(1, self.count + 1))
        return [str(part) for part in parts if part.exists()]

    def keep(self, index: int, archive: bytes) -> None:
        partial = tempfile.mkdtemp(prefix=".lastbit-", dir=self.folder)
        zipfile.ZipFile(io.BytesIO(archive)).extractall(partial)
        os.rename(partial, self.folder / str(index))


def _workers(client: Any, resource: str | None) -> list[dict[str, Any]]:
    workers = client.scheduler_info(n_workers=-1).get("workers", {}).values()
    return [worker for worker in workers if not resource or worker["resources"].get(resource)]


def _gather(client: Any, shards: _Shards, options: argparse.Namespace, rest: list[str]) -> None:
    """Dask reruns the shard of a worker that dies. This only waits, and keeps what comes."""
    resource = options.resource or (_GPU_RESOURCE if _workers(client, _GPU_RESOURCE) else None)
    count = options.shards or _SHARDS_PER_WORKER * max(1, len(_workers(client, resource)))
    shards.begin(rest, count, resume=options.resume)
    pending = {
        index: client.submit(
            run_shard,
            [*rest, "--shard", f"{index}/{shards.count}"],
            os.getcwd(),
            resources={resource: 1} if resource else None,
            pure=False,
        )
        for index in shards.absent()
    }
    staffed = time.monotonic()
    while pending:
        for index in [index for index, future in pending.items() if future.done()]:
            try:
                outcome = pending[index].result(timeout=1)
            except Exception as error:
                # A finished task whose worker has just died is run again.
                if isinstance(error, TimeoutError):
                    continue
                outcome = Outcome(_INCOMPLETE, f"{type(error).__name__}: {error}", b"")
            del pending[index]
            if outcome.status == 2:
                raise InputError(outcome.message.removeprefix("lastbit: "))
            if outcome.archive:
                shards.keep(index, outcome.archive)
                _say(f"{len(shards.present())} of {shards.count} shards")
            else:
                _say(f"shard {index} did not finish: {outcome.message or outcome.status}")
        if _workers(client, resource):
            staffed = time.monotonic()
        elif time.monotonic() - staffed > options.wait:
            holding = f" with the resource {resource}" if resource else ""
            _say(f"the cluster has had no worker{holding} for {options.wait:g} s")
            return
        time.sleep(0.2)


def qualify_on_cluster(arguments: Sequence[str], run_command: Callable[[list[str]], int]) -> int:
    options, rest = _options(arguments)
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: install lastbit with its dask extra") from None
    try:
        shards = _Shards(options.out)
    except OSError as error:
        raise InputError(f"{options.out}: cannot write: {error.strerror}") from None
    try:
        client = Client(options.scheduler, timeout=options.wait)
    except ValueError as error:
        raise InputError(f"--scheduler {options.scheduler}: {error}") from None
    except OSError as error:
        _say(f"nothing ran: {error}")
        return _INCOMPLETE
    with client:
        try:
            _gather(client, shards, options, rest)
        except (OSError, RuntimeError) as error:
            _say(f"the run was interrupted: {error}")

    whole = shards.count > 0 and not shards.absent()
    if not whole:
        _say("the shards so far are kept; add --resume to the same command to complete the run")
    if not shards.present():
        return _INCOMPLETE
    protects_earlier = not whole and (options.out / "report.json").exists()
    out = shards.folder / "report" if protects_earlier else options.out
    decision = [
        f"--{name}={file}"
        for name in ("waivers", "plan", "baseline")
        if (file := getattr(options, name))
    ]
    status = run_command(["merge", *shards.present(), "--out", str(out), *decision])
    if whole and status != 2:
        shards.remove()
    return status
