"""A charge may name cohorts, and the lists of their units are kept."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("entries", sa.Column("cohorts", sa.Text, nullable=False, server_default=""))
    op.create_table(
        "enrolments",
        sa.Column("digest", sa.Text),
        sa.Column("budget_id", sa.Integer, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_enrolments"),
        sa.ForeignKeyConstraint(["budget_id"], ["budgets.id"], name="fk_enrolments_budget_id"),
    )
