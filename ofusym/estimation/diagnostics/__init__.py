"""Whether records bear the model out. `fit` asks it of a log, and agents of their latest steps."""
