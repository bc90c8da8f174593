"""The search for the best action."""
