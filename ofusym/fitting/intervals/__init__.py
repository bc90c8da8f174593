"""An interval for each parameter."""
