"""One caller's files, as tools and the console use them."""

import asyncio
import io
import secrets
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO
from urllib.parse import quote

from spile.core.caller import Caller
from spile.core.result_set import Column, Row
from spile.errors import SpileError, nearest
from spile.files import limits
from spile.files.folder import FileFolder
from spile.files.reading import read_grid
from spile.files.sheet import EXPORT_ID, HeadingCheck, Sheet, find_table
from spile.files.storage import FileStorage, StoredFile, checked_name, folded
from spile.files.writing import BATCH_ROWS, Batch, CsvWriter, FileWriter, ParquetWriter, name_to_write
from spile.settings.schema import Settings
from spile.util import jsonio
from spile.util.concurrency import map_concurrently

if TYPE_CHECKING:
    from spile.store.database import Database

_MAX_NAMES_LISTED = 30
_ORIGINS = ".json"  # after the name of a copy
# Gives a batch of rows at each call, and an empty one at the end.
BatchSource = Callable[[], Awaitable[Batch]]


@dataclass(frozen=True, slots=True)
class CallerFiles:
    """The files that one caller can name."""

    storage: FileStorage
    # Private copies of exports, by which a cell that was edited is told from one that SAP has changed since.
    export_copies: FileStorage
    page_url: str = ""  # of the console's Files page, where files are not in a folder

    async def find(self, given: str) -> StoredFile:
        """The file of this name, in any letter case. The error for an unknown one lists those there are."""
        name, files = checked_name(given), await self.storage.list()
        exact = [each for each in files if each.name == name]
        found = exact or [each for each in files if folded(each.name) == folded(name)]
        if len(found) == 1:
            return found[0]
        names = [each.name for each in files]
        listed = [*dict.fromkeys([*nearest(name, names), *names])][:_MAX_NAMES_LISTED]
        where = (
            f"Put it in {self.storage.path}"
            if isinstance(self.storage, FileFolder)
            else f"Upload it at {self.page_url}; files expire after {limits.RETENTION_DAYS} days"
        )
        unlisted = len(names) - len(listed)
        more = f" There are {unlisted} more files than are listed." if unlisted else ""
        raise SpileError(
            "not_found", f"There is no file {name!r}. {where}.{more}", target="file", valid_options=listed
        )

    async def read_sheet(
        self, name: str, sheet: str | None = None, is_heading: HeadingCheck | None = None
    ) -> Sheet:
        """Read the table in a file. `is_heading` knows the headings to expect, which helps to find them."""
        return await _read_sheet(self.storage, await self.find(name), sheet, is_heading)

    async def read_as_exported(self, sheet: Sheet) -> Sheet | None:
        """The table as it was exported, if the file has the ID or the name of an export with a copy."""
        kept = {each.name: each for each in await self.export_copies.list()}
        return await self._read_copy(_copy_name(sheet.export_id or sheet.file), kept)

    async def exports(
        self, is_wanted: Callable[[Mapping[str, str]], bool], most: int
    ) -> AsyncIterator[Sheet]:
        """The copies of exports whose `origins` are wanted: up to `most`, newest first."""
        kept = {each.name: each for each in await self.export_copies.list()}
        for name in (each.removesuffix(_ORIGINS) for each in kept if each.endswith(_ORIGINS)):
            origins = jsonio.decode(await _content(self.export_copies, kept[name + _ORIGINS]))
            if is_wanted(origins) and (exported := await self._read_copy(name, kept)):
                yield exported
                if not (most := most - 1):
                    return

    async def _read_copy(self, name: str, kept: Mapping[str, StoredFile]) -> Sheet | None:
        if name not in kept or name + _ORIGINS not in kept:
            return None
        exported = await _read_sheet(self.export_copies, kept[name], None, None)
        exported.origins = jsonio.decode(await _content(self.export_copies, kept[name + _ORIGINS]))
        return exported

    async def save(
        self,
        name: str,
        columns: Sequence[Column],
        next_batch: BatchSource,
        about: Mapping[str, str],
        origins: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        """Write rows under a free name, and return that with where to find the file, for an answer.

        A workbook shows `about` on a sheet of its own. With `origins`, a copy is kept for `read_as_exported`.
        """
        name, export_id = name_to_write(name), secrets.token_hex(8)
        about = {**about, "Written": f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC", EXPORT_ID: export_id}
        with tempfile.TemporaryDirectory(prefix="spile-", ignore_cleanup_errors=True) as scratch:
            with writer_for(name, columns, Path(scratch), about) as writer:
                batch = await next_batch()
                while batch:  # the next batch is fetched while this one is written
                    steps: list[Awaitable[Any]] = [next_batch(), asyncio.to_thread(writer.write, batch)]
                    batch, _ = await map_concurrently(asyncio.ensure_future, steps)
                path = await asyncio.to_thread(writer.finish)
            with path.open("rb") as content:
                name = await self.storage.add(name, content)
                if origins is not None:
                    await self._keep_copy(export_id if writer.holds_about else name, content, origins)
        return self.location_of(name)

    async def save_rows(
        self,
        name: str,
        columns: Sequence[Column],
        rows: Iterable[Row],
        about: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        """The same as `save`, for rows that are at hand."""
        remaining = ([row.get(column.name) for column in columns] for row in rows)

        async def next_batch() -> Batch:
            return list(zip(*islice(remaining, BATCH_ROWS), strict=True))

        return await self.save(name, columns, next_batch, about or {})

    def location_of(self, name: str) -> dict[str, Any]:
        """The members of an answer that say where a file is: its name, and its path or link."""
        if isinstance(self.storage, FileFolder):
            return {"file": name, "path": str(self.storage.path / name)}
        return {"file": name, "link": f"{self.page_url}/{quote(name, safe='')}"}

    async def _keep_copy(self, key: str, content: BinaryIO, origins: Mapping[str, str]) -> None:
        content.seek(0)
        parts = {(copy := _copy_name(key)): content, copy + _ORIGINS: io.BytesIO(jsonio.encode(origins))}
        for name, part in parts.items():
            await self.export_copies.delete(name)
            await self.export_copies.add(name, part)


def files_in_folder(settings: Settings) -> CallerFiles:
    copies = FileFolder(settings.state_dir / "exports", settings.journal_retention_days * 86_400)
    return CallerFiles(FileFolder(settings.files_dir), copies)


def files_in_database(database: "Database", caller: Caller, page_url: str) -> CallerFiles:
    from spile.files.database import FileDatabase

    copies = FileDatabase(database, f"exports of {caller.id}", drops_oldest=True)
    return CallerFiles(FileDatabase(database, f"files of {caller.id}"), copies, page_url)


def writer_for(name: str, columns: Sequence[Column], scratch: Path, about: Mapping[str, str]) -> FileWriter:
    """The writer for the format that a file's name ends with."""
    if name.lower().endswith(".xlsx"):
        from spile.files.workbook_writer import WorkbookWriter

        return WorkbookWriter(columns, scratch, about)
    return (CsvWriter if name.lower().endswith(".csv") else ParquetWriter)(columns, scratch)


def _copy_name(key: str) -> str:
    return sha256(folded(key).encode()).hexdigest()[:32]


async def _content(storage: FileStorage, file: StoredFile) -> bytes:
    limits.check_size(file.name, file.size)
    return b"".join([chunk async for chunk in storage.chunks(file.name)])


async def _read_sheet(
    storage: FileStorage, file: StoredFile, sheet: str | None, is_heading: HeadingCheck | None
) -> Sheet:
    content = await _content(storage, file)
    return await asyncio.to_thread(lambda: find_table(read_grid(file.name, content, sheet), is_heading))
