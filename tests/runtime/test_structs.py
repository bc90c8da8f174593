import numpy as np
import pytest

from ofusym.runtime.jit import compiled
from ofusym.runtime.structs import Doubles, Integers, Struct, after


class Term(Struct):
    factor: float
    power: int


class Polynomial(Struct):
    size: int
    terms: list[Term]
    order: Integers
    values: Doubles


as_polynomial = Polynomial.viewer()


@compiled
def evaluate(address, x):
    polynomial = as_polynomial(address)
    for k in range(polynomial.size):
        polynomial.values[polynomial.order[k]] = polynomial.terms[k].factor * x ** polynomial.terms[k].power


def test_compiled_code_reads_fields_by_name_and_writes_through_pointers():
    terms = [Term(factor=1.5, power=2), Term(power=3, factor=-1)]
    polynomial = Polynomial(size=2, terms=terms, order=np.array([1, 0]), values=np.zeros(2))
    evaluate(polynomial.address, 2.0)
    assert polynomial.values.tolist() == [-8, 6]


@pytest.mark.parametrize("values", [np.zeros(4)[::2], np.zeros(2, np.float32)])
def test_an_array_that_compiled_code_would_misread_is_refused(values):
    with pytest.raises(TypeError, match="contiguous"):
        Polynomial(size=0, terms=[], order=np.zeros(0, np.int64), values=values)


class Scaled(Struct):
    term: Term
    scale: float


as_scaled = Scaled.viewer()


@compiled
def read_both(address):
    scaled = as_scaled(address)
    return scaled.term.power, scaled.scale, after(scaled.term)[0]


def test_a_struct_is_held_in_place_inside_another():
    scaled = Scaled(term=Term(factor=1.5, power=2), scale=0.25)
    assert read_both(scaled.address) == (2, 0.25, 0.25)
