"""No waiting for the disk. A flush matters only if the machine itself goes down, which no test can bring about.

Only this process is affected. Every command in a process of its own flushes as usual.
"""

import os

from hushfit.ledger.database import Database

durable_opening = Database._opening_statements


def install(patch):
    def opening(database, write):
        return [each.replace("synchronous = EXTRA", "synchronous = OFF") for each in durable_opening(database, write)]

    patch.setattr(Database, "_opening_statements", opening)
    patch.setattr(os, "fsync", os.fstat)
