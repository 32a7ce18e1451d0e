"""One of the two servers that add up the shares of devices, each with noise of its own."""
