import numpy as np

from ratewright.core.rounding import compute_round_ticks, find_round_number


def test_the_roundest_number_parts_its_neighbours_at_any_scale():
    rng = np.random.default_rng(0)
    for low, high in np.sort(rng.normal(size=(300, 2)) * 10.0 ** rng.integers(-30, 30, (300, 1))).tolist():
        assert low < find_round_number(low, high) <= high
    assert [
        find_round_number(32, 36),
        find_round_number(-0.3, 2),
        find_round_number(0, 0),
        find_round_number(7.25, 7.25),
    ] == [35, 0, 0, 7.25]


def test_marks_are_round_and_few():
    assert compute_round_ticks(18, 93, 12) == [20, 30, 40, 50, 60, 70, 80, 90]
    assert compute_round_ticks(0, 0.7, 4) == [0.2, 0.4, 0.6]


def test_the_roundest_number_has_the_fewest_digits():
    pairs = {(24, 25): 25, (1873.2, 2140.9): 2000, (0.031, 0.038): 0.035, (-3.2, 0.7): 0, (11, 14): 12}
    assert {pair: find_round_number(*pair) for pair in pairs} == pairs
