"""The limits on files, which the manual states."""

from spile.errors import SpileError

MEGABYTE = 1_000_000
MAX_FILE_BYTES = 50 * MEGABYTE
MAX_UNPACKED_BYTES = 300 * MEGABYTE
MAX_ROWS = 200_000
MAX_CELLS = 5_000_000
MAX_READ_SECONDS = 60
MAX_READ_MEMORY = 1000 * MEGABYTE
MAX_DECIMAL_DIGITS = 38  # of DuckDB, and so of SQL and Parquet

# Over HTTP.
MAX_CALLER_BYTES = 500 * MEGABYTE
MAX_CALLER_FILES = 1000
RETENTION_DAYS = 7


def too_large(name: str, excess: str) -> SpileError:
    return SpileError(
        "too_large", f"{name} {excess}. Split it, or leave out what is not needed.", target="file"
    )


def check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise too_large(name, f"is larger than the {MAX_FILE_BYTES // MEGABYTE} MB that Spile reads")


def check_unpacked_size(name: str, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise too_large(
            name, f"unpacks to more than the {MAX_UNPACKED_BYTES // MEGABYTE} MB that Spile reads"
        )


def check_extent(name: str, rows: int, cells: int) -> None:
    """Check the number of rows below the first, and of all cells."""
    if rows > MAX_ROWS:
        raise too_large(name, f"has more than the {MAX_ROWS:,} rows that Spile reads")
    if cells > MAX_CELLS:
        raise too_large(name, f"has more than the {MAX_CELLS:,} cells that Spile reads")
