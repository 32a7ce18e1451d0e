"""Two-party runs that survive a broken link or a killed process, on their first charge."""

from hushfit.multiparty.resuming.journal import Journal
from hushfit.multiparty.resuming.stored import delete_journals, erasure_notes, is_unfinished

__all__ = ["Journal", "delete_journals", "erasure_notes", "is_unfinished"]
