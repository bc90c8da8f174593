"""Norms, and proofs that every matrix of a family shrinks one."""
