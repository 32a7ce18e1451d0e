"""The tables of erasure requests and of the inventory."""
