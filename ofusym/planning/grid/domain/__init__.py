"""Finding the box that the state lives in."""
