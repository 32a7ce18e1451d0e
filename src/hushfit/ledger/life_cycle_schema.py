"""The tables of erasure requests and of the inventory."""

import sqlalchemy as sa

from hushfit.ledger.schema import metadata

# One row for each request, in each budget that it falls under.
erasure_requests = sa.Table(
    "erasure_requests",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("budget_id", sa.ForeignKey("budgets.id"), nullable=False, index=True),
    # The same in each of those budgets.
    sa.Column("request", sa.Text, nullable=False),
    sa.Column("time", sa.Text, nullable=False),
    sa.Column("people", sa.Integer, nullable=False),
    # A JSON list of the runs that the budget had paid for by then.
    sa.Column("runs", sa.Text, nullable=False),
    # The keyed hashes (`life_cycle_marks.Marks`). Null once the data set is wiped.
    sa.Column("marks", sa.Text),
)

inventory = sa.Table(
    "inventory",
    metadata,
    sa.Column("budget_id", sa.ForeignKey("budgets.id"), primary_key=True),
    sa.Column("owner", sa.Text),
    # JSON lists of text.
    sa.Column("sensitive_columns", sa.Text, nullable=False),
    sa.Column("recipients", sa.Text, nullable=False),
    sa.Column("retain_until", sa.Text),
)
