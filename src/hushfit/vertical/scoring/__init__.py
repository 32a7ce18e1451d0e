"""Scoring new people whose columns stay with their two owners. Only one of them gets the result."""
