"""Imports off the event loop."""

import asyncio
import threading

import pytest

from spile.util.imports import import_in_thread


async def test_calls_that_import_at_once_get_one_whole_module_from_another_thread(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import threading\nthread = threading.current_thread()\n")
    monkeypatch.syspath_prepend(tmp_path)
    first, second = await asyncio.gather(*(import_in_thread("slow_to_import") for _ in range(2)))
    assert first is second
    assert first.thread is not threading.current_thread()


async def test_an_import_that_failed_is_tried_again(tmp_path, monkeypatch):
    (tmp_path / "fails_at_first.py").write_text("raise OSError('too many open files')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(OSError, match="too many open files"):
        await import_in_thread("fails_at_first")
    (tmp_path / "fails_at_first.py").write_text("loaded = True")
    assert (await import_in_thread("fails_at_first")).loaded
