"""The two equations, discretised."""
