"""Compiled routines and their data as C99, translated from the very source that Numba compiles.

It takes the Python in which such routines are written: scalars, tuples, pointers, structs, `range`, `while`,
`if`, constant tables, one-dimensional `np.empty` and calls by address. A tile has one lane.
"""
