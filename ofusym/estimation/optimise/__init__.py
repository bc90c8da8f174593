"""Searches in theta."""
