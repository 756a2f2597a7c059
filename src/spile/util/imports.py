"""Slow imports that do not hold up other calls."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from types import ModuleType

# One thread, since two that enter a package by different modules can see it half loaded.
_importer = ThreadPoolExecutor(1, "spile-import")
_imported: dict[str, ModuleType] = {}  # sys.modules also holds those that are still loading


async def import_in_thread(name: str) -> ModuleType:
    """Import a module off the event loop. Once it is loaded, this returns it without a wait."""
    if name not in _imported:
        _imported[name] = await asyncio.get_running_loop().run_in_executor(_importer, import_module, name)
    return _imported[name]
