"""`check` for models with events or draws: that their rates make sense, and Foster's drift condition."""
