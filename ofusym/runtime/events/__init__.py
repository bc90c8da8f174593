"""The step under `clock events`: a wait, during which the drift is followed, and then one event."""
