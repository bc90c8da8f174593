import pytest

import ofusym

MODEL = """state x = 0
action u in [-1, 1]
param k in [0.5, 2] = 1
clock fixed(0.1)
d(x) = (u - k*x)*dt + dW
reward = -x^2
"""


@pytest.mark.parametrize(
    ("right", "wrong", "cure"),
    [
        ("d(x)", "dx", "d(x) = -x*dt"),
        ("d(x) = (u - k*x)*dt + dW", "dx/dt = u", "d(x) = -x*dt"),
        ("k*x", "kx", "k*x"),
        ("dW", "dB", "noise is written dW"),
        ("clock fixed(0.1)", "dt = 0.1", "clock fixed"),
        ("clock fixed(0.1)", "const dt = 0.1", "clock fixed"),
        ("action", "control", "'action'"),
        ("in [0.5, 2] = 1", "= 1 in [0.5, 2]", "param k in"),
        ("x = 0", "x, y = 0", "one name"),
        ("x = 0", "x = 0 // start", "comment"),
        ("state x = 0", "time,x,u", "a log"),
        ("-x^2", "x if x > 0 else 0", "where("),
        ("-x^2", "where(x > 0 and x < 1, 1, 0)", "0 < x < 1"),
        ("-x^2", "where(x == 0, 1, 0)", "compare with"),
        ("-x^2", "np.exp(x)", "bare name"),
        ("-x^2", "e^x", "exp(x)"),
        ("-x^2", "|x|", "abs(x)"),
        ("-x^2", "sin(t)", "d(t) = dt"),
        ("-x^2", "floor(x)", "the functions are"),
        ("-x^2", "-x^2 +\nu", "inside brackets"),
    ],
)
def test_a_habit_from_elsewhere_gets_its_cure(right, wrong, cure):
    with pytest.raises(ofusym.ModelError) as caught:
        ofusym.parse(MODEL.replace(right, wrong, 1))
    assert cure in caught.value.cure
