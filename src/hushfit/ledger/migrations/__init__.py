"""Alembic migrations. Revisions are numbered in order, so that a newer ledger can be told from an older one."""
