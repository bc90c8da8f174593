"""Planning for models with events or draws.

Whatever the clock, a state and an action give a reward rate r and some branches, each a rate q to a state y:

    gain = max over a of r + sum of q*(W(y) - W(x))

`dynamics` lists the branches, `mesh` holds W, `iteration` solves the equation and `domain` chooses the box.
"""
