"""What each check measures, and the sizes of error at which it fails or passes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Criterion:
    """An error fails if it is shown to exceed `tolerance`, and passes if it is shown to be below `limit`.

    The bounds of a ratio apply to its reciprocal too. A direction without causes is not checked.
    `template` is formatted with `subject`, `predictor` and `value`.
    """

    name: str
    label: str
    unit: str
    tolerance: float
    limit: float
    causes_below: tuple[str, ...]
    causes_above: tuple[str, ...]
    template: str

    @property
    def is_ratio(self) -> bool:
        return self.unit == "ratio"


DISPERSION = Criterion(
    name="dispersion",
    label="spread of the imputations",
    unit="ratio",
    tolerance=1.15,
    limit=1.7,
    causes_below=("underdispersed",),
    causes_above=("overdispersed",),
    template="The spread of the imputations of {subject!r} is {value:.2f} times the correct spread",
)
NOISE_CORRELATION = Criterion(
    name="noise-correlation",
    label="noise shared between cells",
    unit="ratio",
    tolerance=2,
    limit=4,
    causes_below=(),
    causes_above=("correlated-noise",),
    template="The imputed mean of {subject!r} varies {value:.1f} times as much as its cells' spread implies",
)
MEAN_BIAS = Criterion(
    name="mean",
    label="shift of the imputations",
    unit="SD",
    tolerance=0.1,
    limit=0.5,
    causes_below=("biased",),
    causes_above=("biased",),
    template="The imputations of {subject!r} differ from the hidden values by {value:+.2f} SD on average",
)
ASSOCIATION = Criterion(
    name="association",
    label="change of a correlation",
    unit="",
    tolerance=0.05,
    limit=0.3,
    causes_below=("biased", "distorted-association"),
    causes_above=("biased", "distorted-association"),
    template="Imputation changes the adjusted correlation of {subject!r} with {predictor!r} by {value:+.2f}",
)
TERM_BIAS = Criterion(
    name="term-bias",
    label="bias of a term",
    unit="SE",
    tolerance=0.25,
    limit=1.5,
    causes_below=("biased",),
    causes_above=("biased",),
    template="The pooled estimate of term {subject!r} has a bias of {value:+.2f} standard errors",
)
TERM_DISPERSION = Criterion(
    name="term-dispersion",
    label="interval width of a term",
    unit="ratio",
    tolerance=1.5,
    limit=3,
    causes_below=("undercoverage",),
    causes_above=("overcoverage",),
    template="The between-imputation spread of term {subject!r} is {value:.2f} times its actual error",
)
CRITERIA = (DISPERSION, MEAN_BIAS, ASSOCIATION, NOISE_CORRELATION, TERM_BIAS, TERM_DISPERSION)
