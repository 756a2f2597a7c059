"""A file that Spile writes comes back in unharmed, and stays in its place."""

import asyncio
import csv
import io
import random
import subprocess
import tracemalloc
import zipfile
from datetime import date, datetime, time
from decimal import Decimal

import pytest
from python_calamine import load_workbook

from spile.core.caller import Caller
from spile.core.result_set import Column
from spile.files import limits
from spile.files.caller_files import files_in_database, files_in_folder
from spile.files.cells import convert_column
from spile.odata import edm
from spile.odata.model import Property
from spile.store.database import Database
from tests.files.test_reading import MODEL
from tests.support.harness import failure, settings_in
from tests.support.node import program

HARD = {
    "String": [
        "0042",
        "=1+1",
        "'=1+1",
        " -x ",
        'a,"b"\r\nc;d',
        "<r>&_x0041_\x01</r>",
        "12345678901234567890",
    ],
    "Decimal": ["1.234", "-0.500", "12345678901234567.890", "0.000", None, "123456789012.345", "12.000"],
    "Int64": [0, -1, "9007199254740993", 999999999999999, 1000000000000001, None, 7],
    "Double": [0.1 + 0.2, 1e300, -1.5e-300, "INF", None, 1.234, 2.0],
    "Boolean": [True, False, None, True, True, False, True],
    "Date": ["2025-01-31", "9999-12-31", "0001-01-01", "1900-02-28", "1900-03-01", None, "2024-02-29"],
    "DateTimeOffset": [
        *("2025-01-31T13:20:05Z", "2025-01-31T00:00:00Z", "2025-01-31T23:59:59.999Z"),
        *("2025-01-31T13:20:05.123456Z", "9999-12-31T23:59:59Z", "2025-06-01T01:00:00+02:00", None),
    ],
    "TimeOfDay": ["00:00:00", "23:59:59", "08:00:01.250", None, "12:00:00", "24:00:00", "00:00:01"],
    "Guid": ["00000000-0000-0000-0000-000000000001", *[None] * 6],
}


@pytest.fixture
def files(tmp_path):
    return files_in_folder(settings_in(tmp_path))


async def save(files, name, table, **options):
    columns = [Column(kind, f"Edm.{kind}") for kind in table]
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    return await files.save_rows(name, columns, rows, **options)


async def assert_round_trip(files, name, table):
    sheet = await files.read_sheet(name)
    assert sheet.columns == list(table)
    for index, (kind, written) in enumerate(table.items()):
        field = Property(kind, f"Edm.{kind}")
        order = edm.sort_key(MODEL, field)
        found = convert_column(sheet.column(index), MODEL, field, sheet.decimal_mark)
        assert [each and order(each) for each in found] == [each and order(each) for each in written], kind


@pytest.mark.parametrize("name", ["a.xlsx", "a.csv", "a.parquet"])
async def test_hard_values_come_back_unharmed(files, name):
    await save(files, name, HARD)
    await assert_round_trip(files, name, HARD)


async def test_a_parquet_file_of_many_batches_keeps_their_order(files, monkeypatch):
    monkeypatch.setattr("spile.files.caller_files.BATCH_ROWS", 2)
    table = {"Int32": list(range(25)), "Decimal": [*["1"] * 24, "0.125"]}
    await save(files, "a.parquet", table)
    await assert_round_trip(files, "a.parquet", table)


@pytest.mark.parametrize("name", ["a.xlsx", "a.csv"])
@pytest.mark.parametrize("seed", range(3))
async def test_generated_values_come_back_unharmed(files, name, seed):
    chance, count = random.Random(seed), 300
    table = {
        "Int32": list(range(count)),
        "String": ["".join(chance.choices("=+-@' \t\n\",;|0._ä😀<&", k=3)) + "x" for _ in range(count)],
        "Decimal": [
            f"{Decimal(chance.getrandbits(chance.randint(1, 70))).scaleb(-3):f}" for _ in range(count)
        ],
        "DateTimeOffset": [
            datetime.utcfromtimestamp(chance.randint(0, 2**32)).isoformat() + f".{chance.randint(1, 999):03}Z"
            for _ in range(count)
        ],
    }
    await save(files, name, table)
    await assert_round_trip(files, name, table)


@pytest.mark.parametrize("table", [{"Decimal": ["1.234", "2.500"]}, {"String": ["a|b", "c;d", "e|f"]}])
async def test_a_csv_file_of_one_column_comes_back_unharmed(files, table):
    await save(files, "a.csv", table)
    await assert_round_trip(files, "a.csv", table)


async def test_a_workbook_has_real_numbers_and_dates_and_no_formula(files, tmp_path):
    await save(files, "a", HARD, about={"Statement": "=SELECT 1"})
    book = load_workbook(tmp_path / "files/a.xlsx")
    rows = book.get_sheet_by_name("Data", load_merged_cells=False).to_python()
    day = date(2025, 1, 31)
    assert rows[1][:8] == [
        "0042",
        1.234,
        0,
        0.1 + 0.2,
        True,
        day,
        datetime.combine(day, time(13, 20, 5)),
        time(),
    ]
    assert rows[3][1:3] == ["12345678901234567.890", "9007199254740993"]
    assert book.get_sheet_by_name("About", load_merged_cells=False).to_python()[0] == [
        "Statement",
        "=SELECT 1",
    ]
    with zipfile.ZipFile(tmp_path / "files/a.xlsx") as archive:
        data, about = (archive.read(f"xl/worksheets/sheet{n}.xml").decode() for n in (1, 2))
    assert 'state="frozen"' in data and '<autoFilter ref="A1:I8"/>' in data and "<f>" not in data + about


async def test_a_csv_file_has_a_byte_order_mark_and_no_formula(files, tmp_path):
    await save(files, "a.csv", {"String": ["=1+1", "＠x", "-5"], "Decimal": ["-1.50", None, "2"]})
    content = (tmp_path / "files/a.csv").read_bytes().decode()
    assert content == "\ufeffString,Decimal\r\n'=1+1,-1.50\r\n'＠x,\r\n-5,2\r\n"


@pytest.mark.slow
async def test_libreoffice_shows_the_values_and_saves_them_back_unharmed(files, tmp_path):
    # It saves 15 digits of a double, and a line break as a line feed alone.
    table = HARD | {"Double": [1.5] * 7, "String": [each.replace("\r", "") for each in HARD["String"]]}
    await save(files, "a.xlsx", table)
    for kind in ("csv:Text - txt - csv (StarCalc):44,34,76", "ods", "xls"):
        profile = f"-env:UserInstallation={(tmp_path / 'office').as_uri()}"
        command = [program("soffice"), profile, "--headless", "--convert-to", kind, "a.xlsx"]
        subprocess.run(command, cwd=tmp_path / "files", check=True, capture_output=True)
    shown = list(csv.reader(io.StringIO((tmp_path / "files/a.csv").read_text("utf-8"))))
    assert shown[2][:7] == ["=1+1", "-0.500 ", "-1 ", "1.5", "FALSE", "9999-12-31", "2025-01-31 00:00:00"]
    await assert_round_trip(files, "a.xls", table)
    assert (await files.read_sheet("a.ods")).column(1) == (await files.read_sheet("a.xlsx")).column(1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.xlsx", "a.csv"])
async def test_memory_does_not_grow_with_the_rows(files, name):
    async def peak(count):
        tracemalloc.start()
        await files.save_rows(name, [Column("text")], ({"text": f"{n:0100}"} for n in range(count)))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    await peak(1)
    assert await peak(60_000) < 1.5 * await peak(6000)


async def test_no_file_is_replaced_even_by_writers_at_the_same_time(files, tmp_path):
    saved = await asyncio.gather(*(save(files, "a.csv", {"Int32": [n]}) for n in range(4)))
    assert sorted(each["file"] for each in saved) == ["a (2).csv", "a (3).csv", "a (4).csv", "a.csv"]
    for n, each in enumerate(saved):
        assert (tmp_path / "files" / each["file"]).read_text("utf-8-sig").split() == ['"Int32"', f'"{n}"']
    assert len(list((tmp_path / "files").iterdir())) == 4


async def test_a_cell_too_long_for_excel_is_refused_and_leaves_no_file(files, tmp_path):
    error = await failure(save(files, "a.xlsx", {"String": ["x", "y" * 32_768]}))
    assert "A value of String has more than the 32,767 characters" in error.message
    assert not list(tmp_path.glob("files/*"))


@pytest.mark.parametrize(
    "name", ["../a.csv", "/tmp/a.csv", "b\\a.csv", "C:a.csv", ".a.csv", "nul.csv", "a\0.csv", ""]
)
async def test_a_name_is_never_a_path(files, name):
    assert (await failure(save(files, name, {"Int32": [1]}))).code == "invalid_argument"
    assert (await failure(files.read_sheet(name))).code == "invalid_argument"


async def test_a_link_does_not_lead_out_and_an_unknown_name_lists_the_files(files, tmp_path):
    await save(files, "Prices.csv", {"Int32": [1]})
    (tmp_path / "secret.csv").write_text("a\n1\n")
    (tmp_path / "files/out.csv").symlink_to(tmp_path / "secret.csv")
    (tmp_path / "files/new.csv").symlink_to(tmp_path / "new.csv")
    error = await failure(files.read_sheet("out.csv"))
    assert (error.code, error.valid_options) == ("not_found", ["Prices.csv"])
    assert (await save(files, "new.csv", {"Int32": [1]}))["file"] == "new (2).csv"
    assert not (tmp_path / "new.csv").exists()
    assert (await files.read_sheet("prices.CSV")).rows == [["1"]]


async def test_a_file_that_is_too_large_is_not_read(files, tmp_path):
    (tmp_path / "files").mkdir()
    with (tmp_path / "files/big.csv").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    assert "larger than the 50 MB" in (await failure(files.read_sheet("big.csv"))).message


async def test_files_in_the_database_have_a_quota_and_expire(tmp_path, monkeypatch, time_machine):
    database = Database(settings_in(tmp_path))
    files = files_in_database(database, Caller("ann"), "https://spile.example/console/files")
    monkeypatch.setattr(limits, "MAX_CALLER_FILES", 1)
    assert (await save(files, "a b.csv", {"Int32": [1]}))["link"].endswith("/console/files/a%20b.csv")
    assert (await failure(save(files, "b.csv", {"Int32": [1]}))).code == "too_large"
    time_machine.move_to(datetime.now().timestamp() + 7 * 86_400 + 1)
    assert (await failure(files.read_sheet("a b.csv"))).code == "not_found"
    assert not await database.run(lambda each: each.exec_driver_sql("SELECT 1 FROM spile_file_chunks").all())
    await database.aclose()
