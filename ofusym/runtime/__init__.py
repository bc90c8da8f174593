"""What compiled code needs at run time, for any model. Nothing here sees SymPy."""

from ofusym.runtime.interrupts import postpone_while_compiling

postpone_while_compiling()
