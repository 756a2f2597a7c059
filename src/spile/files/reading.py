"""The reading of a file's cells. Its first bytes decide how, since SAP GUI names text and HTML `.xls`."""

import io
import pickle
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress

import psutil

from spile.errors import SpileError, invalid_argument
from spile.files import limits
from spile.files.sheet import Grid
from spile.files.text_reader import read_text

_ZIP, _COMPOUND_FILE, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
_WATCH_SECONDS = 0.02


def read_grid(name: str, content: bytes, sheet: str | None = None) -> Grid:
    """Read the cells of a file, or of one of its sheets. It blocks."""
    if content.startswith(_ZIP):
        _check_archive(name, content)
    if content.startswith((_ZIP, _COMPOUND_FILE)):
        return _read_in_process("workbook", name, content, sheet)
    if content.startswith(_PARQUET) and content.endswith(_PARQUET):
        return _read_in_process("parquet", name, content, sheet)
    return read_text(name, content, sheet)


def _check_archive(name: str, content: bytes) -> None:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            limits.check_unpacked_size(name, sum(member.file_size for member in archive.infolist()))
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise invalid_argument("file", f"{name} is damaged, or was not saved to its end.") from None


def _read_in_process(kind: str, name: str, content: bytes, sheet: str | None) -> Grid:
    """Read a packed format in a process of its own.

    A few bytes can describe billions of cells, and native code that runs out of memory ends its process.
    """
    command, pipe = [sys.executable, "-P", "-m", "spile.files.binary_reader"], subprocess.PIPE
    with tempfile.TemporaryFile() as request:
        pickle.dump((kind, name, content, sheet), request)
        request.seek(0)
        with subprocess.Popen(command, stdin=request, stdout=pipe, stderr=pipe) as process:
            output, errors = _watched(name, process)
    if process.returncode:
        if b"memory" in errors.lower() or process.returncode < 0:
            raise _out_of_memory(name)
        raise RuntimeError(f"The reader of {kind} files failed: {errors.decode(errors='replace')}")
    outcome = pickle.loads(output)
    if isinstance(outcome, Grid):
        return outcome
    code, message, target, options = outcome
    raise SpileError(code, message, target=target, valid_options=options)


def _watched(name: str, process: "subprocess.Popen[bytes]") -> tuple[bytes, bytes]:
    """Wait for the output of a process, and end it if it takes too much time or memory."""
    deadline, watched = time.monotonic() + limits.MAX_READ_SECONDS, psutil.Process(process.pid)
    while True:
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=_WATCH_SECONDS)
        with suppress(psutil.Error):  # it has just ended
            # On Windows, a virtual environment's python.exe only starts the real one.
            processes = [watched, *(watched.children() if sys.platform == "win32" else ())]
            if time.monotonic() > deadline:
                error = limits.too_large(name, f"takes more than {limits.MAX_READ_SECONDS} s to read")
            elif sum(each.memory_info().rss for each in processes) > limits.MAX_READ_MEMORY:
                error = _out_of_memory(name)
            else:
                continue
            for each in processes:
                each.kill()
            raise error


def _out_of_memory(name: str) -> SpileError:
    megabytes = limits.MAX_READ_MEMORY // limits.MEGABYTE
    return limits.too_large(
        name, f"needs more than {megabytes:,} MB to read; a cell far from all others can cause that"
    )
