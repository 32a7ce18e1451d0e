"""Alembic runs this file, on a connection that already holds the ledger's write lock."""

from alembic import context

from hushfit.ledger.schema import REVISION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=REVISION_TABLE)
context.run_migrations()
