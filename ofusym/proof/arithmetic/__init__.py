"""Rigorous arithmetic on expressions: enclosures, limits, and searches for witnesses."""
