"""Running the true plant under a policy."""
