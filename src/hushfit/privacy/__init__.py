"""The trusted core: randomness, mechanisms and accounting. It does no I/O."""
