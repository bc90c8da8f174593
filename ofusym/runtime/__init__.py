"""What compiled code needs at run time, for any model. Nothing here sees SymPy."""

import numba

from ofusym.errors import ModelError
from ofusym.runtime.interrupts import postpone_while_compiling

if numba.config.DISABLE_JIT:  # kernels are called by address, which Python functions do not have
    raise ModelError("ofusym needs Numba's compiler: unset NUMBA_DISABLE_JIT")
postpone_while_compiling()
