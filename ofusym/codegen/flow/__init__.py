"""The step of a fixed clock, which follows the equations. `runtime.flow` states its law."""
