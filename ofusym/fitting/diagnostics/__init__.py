"""Whether the log bears the model out, and what it leaves open."""
