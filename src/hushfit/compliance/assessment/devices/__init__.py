"""What an assessment says of a run on people's devices."""
