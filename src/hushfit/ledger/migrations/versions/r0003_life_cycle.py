"""Erasure requests, and what the inventory records of each data set."""

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    pass
