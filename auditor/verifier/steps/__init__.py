"""The pointwise method for vectors, data frames, and scalar updates that make several continuous draws.

`execution` runs the update with a value assigned to every draw. `structure` splits a run into steps, and
`kernels` runs one step with the others held. `branches` enumerates a step's discrete choices, `densities`
converts its noise by change of variables, and `balance` compares each move with its reverse. A composition of
steps that each satisfy detailed balance, and that communicate only through the state, preserves the target.
"""
