import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from upr import metrics

SCORES = st.lists(st.integers(0, 12), min_size=1, max_size=50).map(np.array)


@given(SCORES, SCORES)
def test_rejection_measures_follow_their_definitions_with_ties(known, unknown):
    correct = np.arange(len(known)) % 3 != 1
    found = metrics.rejection(known, correct, unknown)
    wins = (known[:, None] > unknown) + (known[:, None] == unknown) / 2
    assert found["auroc"] == pytest.approx(100 * wins.mean())
    assert found["oscr"] == pytest.approx(100 * (wins * correct[:, None]).mean())
    accepted = min(np.mean(unknown >= t) for t in range(13) if np.mean(known >= t) >= 0.95)
    rejected = min(np.mean(known <= t) for t in range(13) if np.mean(unknown <= t) >= 0.95)
    assert found["unknown_accepted_at_95_known_kept"] == pytest.approx(100 * accepted)
    assert found["known_rejected_at_95_unknown_caught"] == pytest.approx(100 * rejected)


def test_aupr_and_calibration_error_by_hand():
    found = metrics.rejection(np.array([4.0, 2.0]), np.ones(2, bool), np.array([3.0]))
    assert (found["aupr_known"], found["aupr_unknown"]) == pytest.approx((50 + 25 * (1 / 2 + 2 / 3), 25))
    assert metrics.calibration_error(np.array([0.9, 0.9, 0.3, 1.0]), np.array([1, 0, 0, 1])) == pytest.approx(27.5)


@pytest.mark.parametrize(("count", "keep"), [(19, 0.95), (38, 0.95), (39, 0.95), (9, 0.9), (200, 0.8)])
def test_over_many_splits_the_threshold_keeps_its_share_and_little_more(count, keep):
    random = np.random.default_rng(0)
    scores = random.standard_cauchy(2000)
    splits = (random.permutation(scores) for _ in range(2000))
    kept = [np.mean(s[count:] >= metrics.conformal_threshold(s[:count], keep)) for s in splits]
    slack = 3 * np.std(kept) / np.sqrt(len(kept))
    assert keep - slack <= np.mean(kept) <= keep + 1 / (count + 1) + slack


@pytest.mark.parametrize(("keep", "needed"), [(0.95, 19), (0.9, 9), (0.99, 99), (0.5, 1)])
def test_too_few_scores_give_no_threshold(keep, needed):
    assert metrics.images_needed(keep) == needed
    assert metrics.conformal_threshold(np.arange(needed), keep) == 0
    with pytest.raises(ValueError, match=f"needs {needed}"):
        metrics.conformal_threshold(np.arange(needed - 1), keep)
