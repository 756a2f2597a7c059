"""The store's tables. A change here needs a migration, whose revision becomes `REVISION`."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, MetaData, Table, Text

REVISION = "8"
VERSION_TABLE = "spile_version"

metadata = MetaData()

approvals = Table(
    "spile_approvals",
    metadata,
    Column("id", Text, primary_key=True),
    Column("caller", Text, nullable=False, index=True),
    Column("fingerprint", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("expires", Double, nullable=False),
    Column("granted_until", Double),
    Column("proposal", LargeBinary, nullable=False),
    Column("decision", LargeBinary),
    Column("revocation", LargeBinary),
    Column("outcome", LargeBinary),
)

journal = Table(
    "spile_journal",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False, index=True),
    Column("caller", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("summary", LargeBinary, nullable=False),
    Column("undo", LargeBinary),
    Column("undoes", Text, index=True),  # the change that it reverses
    Column("approval", Text, index=True),  # under which it ran
    Column("awaited_approval", Text, index=True),  # for which it stopped, after it had begun
    Column("was_undone", Boolean),  # its undos once reversed all of it
    Column("failure", LargeBinary),
    Column("inactive", LargeBinary),  # the sources that an undo wrote, until they are activated
)

# The outcomes of recent writes, by idempotency key.
idempotency = Table(
    "spile_repeats",
    metadata,
    Column("key", Text, primary_key=True),
    Column("change_id", Text, nullable=False, index=True),
    Column("expires", Double, nullable=False, index=True),
    Column("outcome", LargeBinary),
)

# What was last done to each row, for as long as a repeat can depend on it.
last_changes = Table(
    "spile_last_changes",
    metadata,
    Column("key", Text, primary_key=True),
    Column("operation", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("expires", Double, nullable=False, index=True),
)

# The counters of rate limits.
usage = Table(
    "spile_usage",
    metadata,
    Column("caller", Text, primary_key=True),
    Column("measure", Text, primary_key=True),
    Column("expires", BigInteger, primary_key=True, index=True),
    Column("amount", BigInteger, nullable=False),
)

audit = Table(
    "spile_audit",
    metadata,
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("line", Text, nullable=False),
)

web_sessions = Table(
    "spile_sessions",
    metadata,
    Column("key", Text, primary_key=True),
    Column("expires", Double, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
)

# The versions of rows and sources that callers last read. An expired record is emptied, and its key stays.
read_versions = Table(
    "spile_read_versions",
    metadata,
    Column("key", Text, primary_key=True),
    Column("expires", Double, nullable=False, index=True),
    Column("record", LargeBinary, nullable=False),
)

# A lock stays for a while after its release, with no holder, to tell when its row was last written.
locks = Table(
    "spile_locks",
    metadata,
    Column("key", Text, primary_key=True),
    Column("holder", Text, index=True),
    Column("process", Text, nullable=False),
    Column("time", Double, nullable=False),  # when it was last renewed, or released
)

# The read versions that the first release kept. They count until they expire, and none is added.
released_read_versions = Table(
    "spile_sightings",
    metadata,
    Column("key", Text, primary_key=True),
    Column("expires", Double, nullable=False, index=True),
    Column("record", LargeBinary, nullable=False),
)

# Where the pages that callers were shown ended. Only replicas keep them here.
bookmarks = Table(
    "spile_bookmarks",
    metadata,
    Column("key", Text, primary_key=True),
    Column("expires", Double, nullable=False, index=True),
    Column("record", LargeBinary, nullable=False),
)

# The files that callers keep over HTTP.
files = Table(
    "spile_files",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False, index=True),
    Column("name", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("created", Double, nullable=False),
    Column("expires", Double, nullable=False, index=True),
)

file_chunks = Table(
    "spile_file_chunks",
    metadata,
    Column("file", Text, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("expires", Double, nullable=False, index=True),
    Column("content", LargeBinary, nullable=False),
)

# The approved lists of mass changes, and the logs of their jobs.
job_records = Table(
    "spile_job_records",
    metadata,
    Column("name", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False, index=True),
    Column("record", LargeBinary, nullable=False),
)

# Single values: the audit chain's head, and the key when the settings give none.
values = Table(
    "spile_values",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)
