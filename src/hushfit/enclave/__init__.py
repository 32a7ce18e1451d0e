"""Handing data only to code that proves what it is."""
