"""Function summaries and the call graph, which select the code to interpret without libcst."""
