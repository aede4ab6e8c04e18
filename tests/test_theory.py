import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import optimize

from tests import toys
from tests.toys import REFERENCE
from upr import InputError, theory
from upr.main import main
from upr.studies import complexity

NUMBERS = st.integers(-8, 8).map(lambda value: value / 4)
CLASSES = arrays(float, st.tuples(st.integers(1, 5), st.integers(2, 7)), elements=NUMBERS, fill=st.nothing())
SMALL_CLASSES = arrays(float, st.tuples(st.integers(2, 4), st.just(3)), elements=NUMBERS, fill=st.nothing())
DISTRIBUTIONS = st.lists(st.integers(0, 4), min_size=3, max_size=3).filter(any).map(lambda x: np.array(x) / sum(x))
ROUNDING = 1e-9


def matches(expected, function, *arguments, **options):
    """None in the reference means that the arguments must be refused."""
    if expected is None:
        with pytest.raises(InputError):
            function(*arguments, **options)
    else:
        assert float(function(*arguments, **options)) == pytest.approx(expected, rel=1e-10, abs=1e-10)


def test_theorem_1():
    for case in REFERENCE["theorem1"]:
        given = (theory.risk_bound, *(case[name] for name in ("empirical_risk", "rademacher", "m", "delta")))
        matches(case["paper"], *given, loss_bound=case["M"], complexity="expected")
        matches(case["one_sided"], *given, loss_bound=case["M"], complexity="expected", one_sided=True)
        matches(case["with_empirical_complexity"], *given, loss_bound=case["M"], complexity="empirical")


def test_theorems_2_to_4_and_the_sharp_factor():
    for case in REFERENCE["theorem2"]:
        given = case["p"], case["m"], case["delta"]
        matches(case["paper_factor"], theory.theorem2_factor, *given)
        matches(case["tight_factor"], theory.theorem2_factor, *given, tight=True)
        matches(case["n_low"], theory.labeled_at_least, *given)
        matches(case["sharp_factor"], theory.sharp_factor, case["p"], case["m"], case["n_low"])
    for case in REFERENCE["theorem3"]:
        matches(case["paper_factor"], theory.theorem3_factor, case["p"])
        matches(case["paper_asymptotic_factor"], theory.asymptotic_factor, case["p"])
        matches(case["tight_factor"], theory.theorem3_factor, case["p"], tight=True)
    for case in REFERENCE["theorem4"]:
        matches(case["factor"], theory.theorem4_factor, case["p"], case["m"], case["delta"])
    for case in REFERENCE["sharp_mixture_factor"]:
        matches(case["factor"], theory.sharp_factor, case["p"], case["m"], case["n"])


def test_finite_classes_kernel_balls_and_growth():
    for case in REFERENCE["finite_classes"]:
        matches(case["rademacher"], theory.empirical_rademacher, case["values"])
        matches(case["massart_bound"], theory.massart_bound, case["values"] * 2)
    for case in REFERENCE["expected_complexity"]:
        mixed = (1 - case["p"]) * np.array(case["D"]) + case["p"] * np.array(case["U"])
        matches(case["rademacher_D"], theory.expected_rademacher, case["values"], case["D"], case["m"])
        matches(case["rademacher_mixture"], theory.expected_rademacher, case["values"], mixed, case["m"])
    for case in REFERENCE["kernel_balls"]:
        matches(case["rademacher"], theory.kernel_rademacher, case["gram"], radius=case["radius"])
        matches(case["trace_bound"], theory.trace_bound, case["gram"], radius=case["radius"])
        matches(case["lower_bound"], theory.trace_lower_bound, case["gram"], radius=case["radius"])
    for case in REFERENCE["growth_function"]:
        n, d = case["n"], case["d"]
        assert theory.growth_function(n, d) == case["growth"]
        assert theory.regions(n, d) == theory.regions_by_recurrence(n, d) == case["regions"]
        matches(case["rademacher_bound"], theory.growth_bound, case["growth"], n)


def total(values):
    """n times the empirical complexity."""
    return values.shape[1] * theory.empirical_rademacher(values).value


@given(CLASSES, st.data())
def test_lemmas_1_and_2(values, data):
    cut = data.draw(st.integers(1, values.shape[1] - 1))
    assert (
        total(values[:, :cut]) - ROUNDING <= total(values) <= total(values[:, :cut]) + total(values[:, cut:]) + ROUNDING
    )


@given(SMALL_CLASSES, DISTRIBUTIONS, DISTRIBUTIONS, st.floats(0, 0.95), st.integers(1, 5), st.integers(0, 3))
def test_the_mixture_bounds(values, labeled, universum, p, n, more):
    def expected(probabilities, m):
        return theory.expected_rademacher(values, probabilities, m).value

    m = n + more
    mixed = expected((1 - p) * labeled + p * universum, m)
    assert n * expected(labeled, n) <= m * expected(labeled, m) + ROUNDING
    assert expected(labeled, n) <= theory.sharp_factor(p, m, n) * mixed + ROUNDING
    assert expected(labeled, m) <= theory.theorem3_factor(p, tight=True) * mixed + ROUNDING
    if p <= 0.5:
        least = theory.labeled_at_least(p, m, 0.7)
        assert theory.sharp_factor(p, m, least) <= theory.theorem2_factor(p, m, 0.7, tight=True) + ROUNDING
        assert expected(labeled, least) <= theory.theorem2_factor(p, m, 0.7) * mixed + ROUNDING
        assert expected(labeled, least) <= theory.theorem4_factor(p, m, 0.7) * expected(labeled, m) + ROUNDING


def test_the_sharp_factor_is_attained():
    """By sign functions with at most n non-zero points that vanish on U, when D's points never repeat."""
    p, m, n = 0.3, 5, 3
    functions = np.array([f for f in itertools.product((-1, 0, 1), repeat=m) if np.count_nonzero(f) <= n])
    mixed = sum(
        math.comb(m, j) * (1 - p) ** j * p ** (m - j) * total(functions * (np.arange(m) < j)) for j in range(m + 1)
    )
    assert total(functions[:, :n]) / n == pytest.approx(theory.sharp_factor(p, m, n) * mixed / m)


@given(CLASSES, st.floats(-3, 3))
def test_scaling_contraction_hulls_and_massart(values, c):
    plain = theory.empirical_rademacher(values)
    assert theory.empirical_rademacher(c * values).value == pytest.approx(plain.scaled(c).value, abs=ROUNDING)
    for phi in (theory.truncated_hinge, theory.truncated_exponential, np.abs):
        assert theory.empirical_rademacher(phi(c * values)).value <= theory.contraction_bound(plain, abs(c)) + ROUNDING
    inside = np.random.default_rng(0).dirichlet(np.ones(len(values)), 10) @ values
    assert theory.empirical_rademacher(2 * np.vstack([values, inside])).value == pytest.approx(
        theory.hull_rademacher(values, scale=2).value, abs=ROUNDING
    )
    assert plain.value <= theory.massart_bound(values) + ROUNDING


@given(CLASSES)
def test_kernel_inequalities(points):
    kernels = (
        theory.linear_kernel(points),
        theory.polynomial_kernel(points, degree=3),
        theory.gaussian_kernel(points, bandwidth=0.7),
    )
    for gram in kernels:
        value, upper = theory.kernel_rademacher(gram, radius=2).value, theory.trace_bound(gram, radius=2)
        assert theory.trace_lower_bound(gram, radius=2) - 1e-7 <= value <= upper + 1e-7
        assert theory.eigenvalue_bound(theory.sample_eigenvalues(gram), len(gram), radius=2) == pytest.approx(upper)
    assert theory.linear_rademacher(points).value == pytest.approx(theory.kernel_rademacher(kernels[0]).value, abs=1e-7)


def test_monte_carlo_agrees_with_enumeration_within_its_error_bar():
    x = np.random.default_rng(0).normal(size=(12, 9)) + 1
    cases = [
        (theory.empirical_rademacher, x + 1e9),
        (theory.linear_rademacher, x),
        (theory.kernel_rademacher, np.float32(x @ x.T)),
    ]
    for function, given_ in cases:
        exact, sampled = function(given_), function(given_, draws=20_000)
        assert exact.exact and not sampled.exact
        assert abs(sampled.value - exact.value) < 4 * sampled.standard_error < 0.03 * exact.value
    assert theory.empirical_rademacher(np.eye(30)).draws == 10_000

    def sampler(columns):
        return lambda random, m: x[:, random.choice(columns, m)]

    sampled = theory.sampled_rademacher(theory.mixture(sampler([0, 1]), sampler([2]), 0.7), 4, draws=4000)
    assert (
        abs(sampled.value - theory.expected_rademacher(x[:, :3], [0.15, 0.15, 0.7], 4).value)
        < 4 * sampled.standard_error
    )


def test_the_lectures_bounds_by_hand():
    tail = math.sqrt(math.log(20) / 8)
    bound = theory.margin_bound([4.0, 1.0, 0.0, -3.0], 0.1, 0.05, complexity="expected", gamma=2)
    assert bound.value == pytest.approx(2.5 / 4 + 0.1 + tail) and str(bound) == "1.34 (vacuous)"
    assert theory.truncated_exponential([-1, 0, math.log(4)]) == pytest.approx([1, 1, 0.25])
    assert theory.kernel_risk_bound(0.1, [3, 1], 4, 0.05, radius=0.5, lipschitz=3).value == pytest.approx(3.1 + tail)
    assert theory.excess_risk_bound(0.1, 800, 0.1).value == pytest.approx(0.2 + 2 * math.sqrt(math.log(20) / 1600))
    hull = theory.vc_hull_bound(3, 300, scale=2)
    assert hull.value == pytest.approx(2 * math.sqrt(0.02 * (1 + math.log(100)))) and not hull.vacuous
    assert theory.gaussian_kernel([[0], [2]], bandwidth=2)[0, 1] == pytest.approx(math.exp(-0.5))


@given(st.integers(1, 9), st.integers(1, 4), st.integers(0, 100))
def test_points_in_general_position_reach_the_growth_function_and_collinear_ones_do_not(n, d, seed):
    points = np.random.default_rng(seed).normal(size=(n, d))
    assert theory.count_labelings(points) == theory.growth_function(n, d) == theory.regions_by_recurrence(n, d + 1)
    assert theory.count_labelings(points[:, :1] * points[0] + 0.1) == 2 * n
    assert theory.vc_dimension(lambda n: theory.growth_function(n, d)) == d + 1


def test_degenerate_points_are_counted_as_linear_programs_count_them():
    points = np.array([[0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [1, 1], [2, 2]])
    lifted = np.column_stack([points, np.ones(7)])
    signs = map(np.array, itertools.product((-1, 1), repeat=7))
    separable = sum(
        optimize.linprog([0] * 3, s[:, None] * lifted, [-1] * 7, bounds=(None, None)).success for s in signs
    )
    assert theory.count_labelings(points) == separable < theory.growth_function(6, 2)
    assert theory.growth_function(np.int64(200), np.int64(199)) == 2**200


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: theory.kernel_rademacher([[1, 2], [2, 1]]), "positive semi-definite"),
        (lambda: theory.trace_bound([[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: theory.kernel_rademacher(np.eye(2), radius=-1), "radius"),
        (lambda: theory.empirical_rademacher([[1, np.nan]]), "NaN"),
        (lambda: theory.empirical_rademacher([1, 2]), "functions, points"),
        (lambda: theory.theorem2_factor(0.5, 4, 0.01), "give 10 or more"),
        (lambda: theory.risk_bound(2.3, 0.1, 10, 0.05, complexity="expected"), r"loss in \[0, 1"),
        (lambda: theory.risk_bound(0.1, 0.1, 10, 1.5, complexity="empirical"), "delta"),
        (lambda: theory.sharp_factor(0.2, 5, 6), "6 or more"),
        (lambda: theory.vc_hull_bound(10, 5), "10 or more"),
        (lambda: theory.growth_function(2.5, 1), "whole number"),
        (lambda: theory.vc_dimension(lambda n: 2**n), "infinite"),
    ],
)
def test_arguments_outside_a_theorems_range_are_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_a_heads_complexity_ignores_what_changes_no_prediction():
    features, weights = np.array([[1.0, 0.0], [-1.0, 0.0]]), np.array([[3.0, -3.0], [4.0, -4.0]])
    assert complexity.head_complexity(features + 7, weights + 2).value == pytest.approx(10 * 0.5)
    assert complexity.margins(np.array([[1.0, 4.0, 2.0]] * 2), np.array([1, 0])).tolist() == [2, -3]


def test_the_complexity_command_and_figure_1(trained, tmp_path, capsys):
    flags = [f"--workdir={trained}", "--sign_steps=60", "--sign_images=12", f"--output={tmp_path}/report.json"]
    assert main(["complexity", *flags]) == 0
    (report,) = json.loads((tmp_path / "report.json").read_text())
    assert report["held_out_error"] == pytest.approx(toys.results(trained)["test_error"])
    assert report["over_margin"] == pytest.approx(report["raw"] / report["median_margin"])
    assert report["margin_bound"] > 400 * report["over_margin"] and "(vacuous)" in capsys.readouterr().out
    assert report["sign_fit"][0][1] < 0.3 < report["sign_fit"][-1][1] <= 1
    theory.draw_figure1(tmp_path / "figure1.png")
    assert {path.name for path in tmp_path.glob("*.png")} == {"figure1.png", "report.png"}
