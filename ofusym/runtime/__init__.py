"""What compiled code needs at run time, for any model. Nothing here sees SymPy."""
