"""Budgets, their entries, and the sketches that recognise their people."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "budgets",
        sa.Column("id", sa.Integer),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("folded_name", sa.Text, nullable=False),
        sa.Column("created", sa.Text, nullable=False),
        sa.Column("cap_epsilon", sa.Double),
        sa.Column("delta", sa.Double),
        sa.Column("unit", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_budgets"),
        sa.UniqueConstraint("folded_name", name="uq_budgets_folded_name"),
    )
    op.create_table(
        "entries",
        sa.Column("id", sa.Integer),
        sa.Column("budget_id", sa.Integer, nullable=False),
        sa.Column("event", sa.Text, nullable=False),
        sa.Column("time", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("epsilon", sa.Double, nullable=False),
        sa.Column("mu_squared", sa.Double, nullable=False),
        sa.Column("slack", sa.Double, nullable=False),
        sa.Column("declared_distinct", sa.Boolean, nullable=False),
        sa.Column("earlier_looks", sa.Integer, nullable=False),
        sa.Column("details", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_entries"),
        sa.ForeignKeyConstraint(["budget_id"], ["budgets.id"], name="fk_entries_budget_id"),
    )
    op.create_index("ix_entries_budget_id", "entries", ["budget_id"])
    op.create_table(
        "sketches",
        sa.Column("digest", sa.Text),
        sa.Column("key_id", sa.Text, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_sketches"),
    )
    op.create_table(
        "ties",
        sa.Column("budget_id", sa.Integer),
        sa.Column("digest", sa.Text),
        sa.Column("strength", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("budget_id", "digest", name="pk_ties"),
        sa.ForeignKeyConstraint(["budget_id"], ["budgets.id"], name="fk_ties_budget_id"),
        sa.ForeignKeyConstraint(["digest"], ["sketches.digest"], name="fk_ties_digest"),
    )
