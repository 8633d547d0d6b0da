"""The pointwise method for a scalar update whose new value is a function of one continuous draw, the noise.

The noise is parametrised by a normal score, whatever its distribution. `probe` lists the outcomes for one
start and score, `densities` converts them by change of variables, `retries` accounts for redraw loops,
`reachability` finds barriers, and `verification` compares both directions of each move with the target.
"""
