"""Models that run as their data arrive.

A live model runs as a chain of ordinary models, one for each push, whose state between pushes is a
value: the variables of the model's functions and where each stands. So a push that fails changes
nothing, a fork is a copy, nothing grows with time, and the state can be saved.

On the graph engine a push is recorded once, with every number in the state and the item as an
input. Where the model reads a number that all particles share, as in `if t == 0`, the recording
notes what it found, and serves only the pushes that would find the same.
"""
