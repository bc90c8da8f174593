"""Fits through a filter: of hidden states and sensors, and of free runs."""
