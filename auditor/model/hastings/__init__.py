"""Compares the Hastings correction that a proposal requires with the one in the log ratio. Start at
`analysis.py`.
"""
