"""The steps left to runs that have a checkpoint."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "step_counts",
        sa.Column("run_id", sa.Text),
        sa.Column("steps_left", sa.Integer, nullable=False),
        sa.Column("terms", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("run_id", name="pk_step_counts"),
    )
