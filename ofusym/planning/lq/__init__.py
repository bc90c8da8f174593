"""Linear-quadratic models, solved exactly by Riccati's equation."""
