"""A noisy count and total of one side's column over the people whom two parties share."""
