"""Table files, run folders and keys. Knows nothing of privacy."""
