"""Following the equations through one step of a fixed clock.

The step's law is Gaussian. With f and S averaged over that law, and J the slope of f across it,

    shift' = f,    P' = J P + P J' + S S',    both zero at the start.

The shifts and the entries of P are the moments. A generated kernel gives their rates, and the code here
integrates them in every lane at once. No lane's arithmetic depends on another's.
"""
