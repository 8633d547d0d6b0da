"""Facts about distributions and library calls. It imports neither NumPy nor libcst."""
