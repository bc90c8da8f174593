"""Gain scheduling: a plan for each of some values of the held states, and a law that blends them."""
