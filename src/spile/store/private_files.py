"""State files, which only their owner may read."""

import os
import secrets
from pathlib import Path

from spile.errors import SetupError

_KEY_BYTES = 32


def open_private(path: Path | str, flags: int) -> int:
    """Open a file, creating it and its folders for their owner alone, and return its descriptor."""
    flags |= os.O_CREAT | getattr(os, "O_BINARY", 0)
    try:
        return os.open(path, flags, 0o600)
    except FileNotFoundError:
        for folder in reversed(Path(path).parents):
            if not folder.is_dir():
                folder.mkdir(0o700, exist_ok=True)
        return os.open(path, flags, 0o600)


def local_key(state_dir: Path) -> bytes:
    """The state key of this state folder, which is created on first use."""
    from filelock import lock_descriptor

    path = state_dir / "state.key"
    with os.fdopen(open_private(path, os.O_RDWR), "r+b") as file:
        lock_descriptor(file.fileno(), poll_interval=0.005)
        if not (key := file.read()):
            file.write(key := secrets.token_bytes(_KEY_BYTES))
            file.flush()
            os.fsync(file.fileno())
    if len(key) != _KEY_BYTES:
        raise SetupError(f"{path} is damaged; restore it from a backup.")
    return key
