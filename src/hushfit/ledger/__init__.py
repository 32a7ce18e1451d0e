"""Budgets and their history, in SQL."""
