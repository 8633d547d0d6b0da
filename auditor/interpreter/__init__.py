"""The abstract interpreter, which translates libcst trees to IR nodes and events."""
