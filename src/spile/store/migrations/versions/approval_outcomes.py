"""The columns for how an approval's call ended, and for who took the approval back."""

from alembic import op
from sqlalchemy import Column, LargeBinary

revision = "8"
down_revision = "7"


def upgrade() -> None:
    op.add_column("spile_approvals", Column("revocation", LargeBinary))
    op.add_column("spile_approvals", Column("outcome", LargeBinary))
