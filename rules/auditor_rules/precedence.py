"""Which rule reports when one cause would trigger several. A rule that is not listed comes last."""

from auditor.model.fault import NOT_UNDERSTOOD

# In one update, direct draw or multiple-imputation loop, only the first rule that fires is reported.
ORDER = (
    # The form of the acceptance test. Its terms mean nothing unless these pass.
    "mixed-scales",
    "stale-cache",
    "summed-ratio",
    "reused-draw",
    # The likelihood.
    "likelihood-absent",
    "old-derived-value",
    "likelihood-at-current",
    "likelihood-lost-for-group",
    # The chain and the support. No correction fixes these.
    "rejections-dropped",
    "clipped-proposal",
    "unreachable",
    # The Hastings correction.
    "wrong-way",
    "redrawn-proposal",
    "hastings-missing",
    "hastings-inverted",
    "hastings-mismatch",
    "covariate-model-twice",
    # The covariate model, which may be the proposal.
    "covariate-model-absent",
    "marginal-draw",
    # Proper multiple imputation.
    "no-noise",
    "one-seed",
    "no-parameter-draw",
)

# A stale derived value also makes the log ratio that reads it inconsistent.
_RATIO_SYMPTOMS = ("old-derived-value", NOT_UNDERSTOOD)
# A wrong scale also makes the definitions of a term differ.
_DEFINITION_SYMPTOMS = ("two-definitions", "recomputed-constants")

# Where the key fires, the values are not reported anywhere in the same entry point.
SUPERSEDES = frozendict(
    {
        "stale-read": _RATIO_SYMPTOMS,
        "derived-not-restored": _RATIO_SYMPTOMS,
        "derived-filled": _RATIO_SYMPTOMS,
        "feedback": _RATIO_SYMPTOMS,
        "wrong-noise": ("no-noise",),
        "back-transform": _DEFINITION_SYMPTOMS,
        "other-scale": _DEFINITION_SYMPTOMS,
    }
)


def get_rank(name: str) -> int:
    return ORDER.index(name) if name in ORDER else len(ORDER)
