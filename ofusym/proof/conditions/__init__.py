"""The seven conditions, each decided from a `System`."""
