"""Planning on a grid, for up to four states."""
