import pytest

from labkit.records import words


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (words.dollars, 1234.5, "$1,234.50"),
        (words.dollars, 0.0557, "$0.056"),
        (words.dollars, 0.0000123, "$0.000012"),
        (words.dollars, -1e-12, "$0.00"),
        (words.dollars, -2, "−$2.00"),
        (words.dollars, float("nan"), "unknown"),
        (words.percent, 0.001, "<1%"),
        (words.percent, 0.999, ">99%"),
        (words.percent, 1, "100%"),
        (words.rounded, 9120, "9,120"),
        (words.rounded, 999_600, "1.0M"),
        (words.rounded, 188_200, "188k"),
        (words.duration, 59.97, "1 min"),
        (words.duration, 500, "8 min 20 s"),
        (words.duration, 7500, "2 h 5 min"),
        (words.listing, list("abc"), "a, b and c"),
        (words.listing, list("abcde"), "a, b, c and 2 more"),
    ],
)
def test_a_figure_is_written_as_a_person_would(write, value, text):
    assert write(value) == text


def test_half_a_cent_does_not_depend_on_the_order_of_a_sum():
    assert words.dollars(43.925 - 1e-13) == words.dollars(43.925 + 1e-13)
