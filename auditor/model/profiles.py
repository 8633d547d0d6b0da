"""Arithmetic on profiles. A profile holds the value of a term at each sampled transition."""

from auditor.ir.evaluator import is_close

Profile = list[float]

# Above the error of the numerical derivatives and integrals in proposal densities.
TOLERANCE = 2e-5


def are_profiles_close(a: Profile, b: Profile, tolerance: float = TOLERANCE) -> bool:
    return all(is_close(x, y, tolerance) for x, y in zip(a, b, strict=True))


def is_zero_profile(profile: Profile, tolerance: float = TOLERANCE) -> bool:
    return all(abs(value) <= tolerance for value in profile)


def add_profiles(*profiles: Profile) -> Profile:
    return [sum(values) for values in zip(*profiles, strict=True)]


def negate_profile(profile: Profile) -> Profile:
    return [-value for value in profile]


def find_scale_factor(profile: Profile, reference: Profile) -> float | None:
    """Return the non-zero `c` for which `profile` equals `c * reference`, if there is one."""
    magnitude, index = max((abs(value), index) for index, value in enumerate(reference))
    factor = profile[index] / reference[index] if magnitude > 1e-9 else 0.0
    return factor if factor and are_profiles_close(profile, [factor * value for value in reference]) else None
