"""Reads table files into data frames, for `diagnose` and `validate`. The entry point is `reader.py`."""
