"""Kernels for models with events: the step under `clock events`, and the terms of the likelihood."""
