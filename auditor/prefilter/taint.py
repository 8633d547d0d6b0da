"""The kinds of value that the flow analysis tracks, and how library calls transform them."""

from auditor.prefilter.effects import Effect


class Taint:
    """Bit flags for the kinds of value."""

    # A uniform or exponential draw, or an elementwise function of one.
    THRESHOLD = 1 << 0
    # A mask of missing values or a Bernoulli draw, and the positions or rows that it selects.
    MASK = 1 << 1
    INDEX = 1 << 2
    # The same for rows that are missing only if modelled values overwrite them: `x == code`, `u < 0.3`.
    WEAK_MASK = 1 << 3
    WEAK_INDEX = 1 << 4

    MASKS = MASK | WEAK_MASK
    INDICES = INDEX | WEAK_INDEX
    SELECTORS = MASKS | INDICES
    WEAK = WEAK_MASK | WEAK_INDEX
    STRONG = MASK | INDEX
    ALL = THRESHOLD | SELECTORS


# Each pair maps the kinds on its left to the kind on its right. Other kinds are dropped.
type Transfer = tuple[tuple[int, int], ...]


def build_filter(kinds: int) -> Transfer:
    return tuple((1 << bit, 1 << bit) for bit in range(kinds.bit_length()) if kinds >> bit & 1)


KEEP_SELECTORS = build_filter(Taint.SELECTORS)
TO_INDEX: Transfer = ((Taint.MASK | Taint.INDEX, Taint.INDEX), (Taint.WEAK, Taint.WEAK_INDEX))
TO_MASK: Transfer = ((Taint.MASK | Taint.INDEX, Taint.MASK), (Taint.WEAK, Taint.WEAK_MASK))
KEEP_THRESHOLD = build_filter(Taint.THRESHOLD)
KEEP_MASKS = build_filter(Taint.MASKS)
THRESHOLD_TO_MASK: Transfer = ((Taint.THRESHOLD, Taint.WEAK_MASK), *KEEP_MASKS)


def get_source_taint(effects: int) -> int:
    """Return the kinds of value that an expression with these `effects` produces."""
    return (
        (Taint.THRESHOLD if effects & Effect.THRESHOLD_DRAW else 0)
        | (Taint.MASK if effects & (Effect.MISSINGNESS_TEST | Effect.MASK_DRAW) else 0)
        | (Taint.WEAK_INDEX if effects & Effect.ROW_DRAW else 0)
        | (Taint.WEAK_MASK if effects & Effect.VALUE_TEST else 0)
    )


def _split_names(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Without an axis, these give one value for all rows, which selects none of them.
REDUCTIONS = _split_names("any all sum mean count_nonzero")
METADATA = _split_names("len shape size ndim dtype isinstance type print")
INDEX_FUNCTIONS = _split_names("nonzero flatnonzero argwhere compress extract")
MEMBERSHIP_FUNCTIONS = _split_names("isin in1d")
# A threshold draw passes only through these: elementwise functions, conversions and containers.
ELEMENTWISE = _split_names(
    """log log2 log10 log1p exp exp2 expm1 sqrt square power pow abs absolute fabs negative add subtract
    multiply mul divide div true_divide reciprocal min max minimum maximum fmin fmax clip clamp logit expit
    sigmoid logaddexp tanh arctanh sin cos tan floor ceil round rint around sign float float32 float64 double
    item array asarray asanyarray ascontiguousarray atleast_1d atleast_2d tensor as_tensor convert_to_tensor
    from_numpy constant Variable fromiter numpy to to_numpy tolist to_list astype copy deepcopy clone detach
    cpu cuda ravel flatten squeeze unsqueeze expand_dims reshape view transpose tile repeat take gather stack
    hstack vstack column_stack concatenate concat cat append Series DataFrame assign itertuples iterrows list
    tuple dict deque iter next zip enumerate reversed sorted tqdm islice chain get pop popleft items values
    getattr SimpleNamespace replace _replace rvs sample rsample"""
)
# Masks and indices pass through these too. The interpreter does not treat any other result as a mask.
MASK_FUNCTIONS = _split_names(
    """logical_and logical_or logical_not logical_xor invert bitwise_and bitwise_or bitwise_not
    not_ and_ or_ eq ne equal not_equal query eval
    bool bool_ int int32 int64 intp any all sum count_nonzero set frozenset sort unique
    sort_values sort_index reset_index reindex to_frame to_dict to_series rename drop keys filter get_loc
    get_indexer intersection intersect1d union union1d difference setdiff1d unravel_index ix_ broadcast_to
    array_split split permutation choice groupby OrderedDict defaultdict namedtuple asdict vars"""
)
# Methods that store their arguments in the receiver.
MUTATORS = _split_names("append appendleft extend insert add update setdefault put")
# Functions that pass their other arguments to a callable argument.
HIGHER_ORDER = _split_names(
    """map starmap imap imap_unordered filter reduce accumulate partial apply apply_async pipe transform agg
    submit scan fori_loop while_loop tree_map map_structure apply_along_axis setattr Thread Process"""
)
