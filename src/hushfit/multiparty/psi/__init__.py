"""Private set intersection: which IDs two parties share, and nothing of the others but their number."""

from hushfit.multiparty.psi.identifiers import IdKind, IdRules, keys_of
from hushfit.multiparty.psi.protocol import MOST_IDS, Overlap, Reveal, check_cap, intersect, overlap

__all__ = ["MOST_IDS", "IdKind", "IdRules", "Overlap", "Reveal", "check_cap", "intersect", "keys_of", "overlap"]
