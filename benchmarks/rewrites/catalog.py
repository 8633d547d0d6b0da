"""The behavior-preserving rewrites, by name."""

from benchmarks.rewrites import algebra, renaming, structure

REWRITES = {
    "rename": renaming.rename_identifiers,
    "extract-expressions": structure.extract_expressions,
    "extract-loop-bodies": structure.extract_loop_bodies,
    "inline-functions": structure.inline_functions,
    "wrap-in-class": structure.wrap_in_class,
    "move-to-module": structure.move_to_module,
    "rewrite-operators": algebra.rewrite_operators,
    "rewrite-functions": algebra.rewrite_functions,
    "rewrite-probabilities": algebra.rewrite_probabilities,
}
