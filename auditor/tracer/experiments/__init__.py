"""The experiments. Each re-executes the program with one intervention, and judges what responded."""
