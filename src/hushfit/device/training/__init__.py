"""The jobs that end in a run folder: training with real devices, and simulating them from a table."""
