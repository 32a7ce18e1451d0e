"""Erasure requests, and what the inventory records of each data set."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "erasure_requests",
        sa.Column("id", sa.Integer),
        sa.Column("budget_id", sa.Integer, nullable=False),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("time", sa.Text, nullable=False),
        sa.Column("people", sa.Integer, nullable=False),
        sa.Column("runs", sa.Text, nullable=False),
        sa.Column("marks", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_erasure_requests"),
        sa.ForeignKeyConstraint(["budget_id"], ["budgets.id"], name="fk_erasure_requests_budget_id"),
    )
    op.create_index("ix_erasure_requests_budget_id", "erasure_requests", ["budget_id"])
    op.create_table(
        "inventory",
        sa.Column("budget_id", sa.Integer),
        sa.Column("owner", sa.Text),
        sa.Column("sensitive_columns", sa.Text, nullable=False),
        sa.Column("recipients", sa.Text, nullable=False),
        sa.Column("retain_until", sa.Text),
        sa.PrimaryKeyConstraint("budget_id", name="pk_inventory"),
        sa.ForeignKeyConstraint(["budget_id"], ["budgets.id"], name="fk_inventory_budget_id"),
    )
