"""The size limits of `check`."""

MAX_FILE_BYTES = 200_000_000  # Notebooks carry their plots.
MAX_CODE_CHARACTERS = 4_000_000
MAX_CHAINED_TERMS = 2_000
MAX_OPEN_BRACKETS = 200  # Python's own limit.
MAX_SETTINGS_BYTES = 1_000_000
MAX_HEADER_CHARACTERS = 1_000_000
# Above this, a call into another module is followed only from a script that samples or imputes.
MAX_REACHABLE_FUNCTIONS = 100
