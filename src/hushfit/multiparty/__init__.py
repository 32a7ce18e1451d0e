"""Two parties computing on data that neither shows the other."""
