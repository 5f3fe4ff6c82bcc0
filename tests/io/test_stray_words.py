"""A numeric column with a stray word is an error, and a factor of codes is not."""

import pytest

import ratewright as rw


def test_one_word_among_a_few_integers_is_a_stray():
    with pytest.raises(rw.DataError, match="doors.*'five'"):
        rw.glm("y ~ doors", {"y": [1] * 7, "doors": [*"353535", "five"]}, family="poisson")


def test_a_code_among_many_numbers_of_its_width_is_a_level():
    zones = [*map(str, range(100, 400)), "2A0"] * 2
    assert rw.glm("y ~ zone", {"y": [1] * 602, "zone": zones}, family="poisson").rank == 301
