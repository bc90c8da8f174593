"""The plant under `clock events`."""
