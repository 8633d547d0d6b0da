"""Every labelled update gets its verdict, method and cause."""

import pytest

from .suite import (
    continuous,
    edge_cases,
    finite,
    frames,
    imputation,
    multiple_records,
    randomness_sources,
    styles,
    vectors,
)

# The other collections take minutes in full, which benchmarks/verify.py does.
SELECTED_PREFIXES = """
    count_acceptances_in_object propose_from_truncated_normal propose_steps_for_three_rows
    propose_small_step_at_large_value score_thresholded_covariate exclude_subinterval
    flip_sign_between_modes propose_step_wider_than_support draw_truncated_normal apply_box_muller_transform
    integrate_hamiltonian_dynamics draw_scipy_multinomial propose_from_binomial round_normal_step
    minimize_exponential_keys resample_candidate_levels reuse_uniform_for_acceptance seed_child_generator
    draw_binary_level count_rejection_attempts sample_discrete_slice
    take_two_different_steps-second_step_off call_bound_methods_in_slots consume_buffered_uniforms
    use_system_entropy read_raw_bits sample_scipy_random_variable draw_one_dimensional_multivariate_normal
    randomize_step_size-right subtract_two_uniforms delay_rejection-right restart_with_low_probability
    reject_cauchy_proposals reject_outside_age_range draw_conjugate_beta refresh_two_passives
    propose_other_category invert_cdf_for_twelve_rows propose_geometric_step reseed_global_generator
    reject_by_cox_likelihood redraw_at_most_three_times return_back_transformed_value
    take_log_step_then_linear_step-first_only draw_mixture_with_distant_mode overwrite_design_row
    refresh_dummy_variables step_between_decimal_levels skip_impossible_level subtract_weights_from_uniform
    randomize_step_count call_scipy_method_alias use_generator_of_frozen_distribution use_cached_generator
    create_generator_on_first_use use_generator_subclass spawn_child_generator check_generator_type
    propose_from_hypergeometric propose_from_weibull pass_keyword_arguments omit_continuous_noise
    refresh_passives_in_helper maximize_weighted_keys propose_from_wald compare_two_uniforms
"""
CASES = finite.CASES + continuous.CASES
SLOW_PREFIXES = ("stretch_towards_partner-right", "redraw_with_correction", "scale_step_by_column_spread")
CASES += [case for case in vectors.CASES + frames.CASES if not case.name.startswith(SLOW_PREFIXES)]
CASES += [
    case
    for module in (styles, randomness_sources, imputation, edge_cases, multiple_records)
    for case in module.CASES
    if case.name.startswith(tuple(SELECTED_PREFIXES.split()))
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_report_matches_label(case):
    report = case.model.verify_update(case.update)
    assert case.describe_mismatch(report) is None, report
