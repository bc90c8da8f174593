"""The conditions for a step that follows the differential equation."""
