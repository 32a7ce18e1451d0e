"""The trainer's side: the table learner, with its queries put to devices. It sees only noisy sums and noisy counts."""
