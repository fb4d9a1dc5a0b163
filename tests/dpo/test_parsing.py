import pytest
from hypothesis import given
from hypothesis import strategies as st

import dpo

VALUES = {"p": 0.3, "q": -1.7}
# Each example is a text and its value, worked out side by side.
EXPRESSIONS = st.recursive(
    st.sampled_from([*VALUES.items(), ("2", 2.0), ("0.25", 0.25), ("1e-1", 0.1)]),
    lambda inner: st.one_of(
        st.builds(lambda x, y: (f"{x[0]} + {y[0]}", x[1] + y[1]), inner, inner),
        st.builds(lambda x, y: (f"{x[0]} - ({y[0]})", x[1] - y[1]), inner, inner),
        st.builds(lambda x, y: (f"({x[0]})*({y[0]})", x[1] * y[1]), inner, inner),
        st.builds(lambda x: (f"-({x[0]})**2/3", -(x[1] ** 2) / 3), inner),
    ),
    max_leaves=8,
)


@given(EXPRESSIONS)
def test_value_and_round_trip(example):
    text, value = example
    polynomial = dpo.parse(text)
    assert polynomial.evaluate(VALUES) == pytest.approx(value, abs=1e-9)
    assert dpo.parse(str(polynomial)) == polynomial


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("3 - 3*a + -af ", "3 - 3*a - af"),
        ("(1 − a)·d^2", "d**2 - a*d**2"),
        ("lambda*β_1*0.1", "lambda*β_1/10"),
        ("a - a", "0"),
        ("-2**2 + x**0", "-3"),
        pytest.param("+".join(["a"] * 5000), "5000*a", id="long"),
    ],
)
def test_spellings(text, expanded):
    assert str(dpo.parse(text)) == expanded


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "empty"),
        ("2a", "character 2, but found 'a'"),
        ("1,5*a", "found ','"),
        ("sin(a)", r"found '\('"),
        ("a.real", r"found '\.'"),
        ("(a + b", r"expected \) at the end"),
        ("1/a", "divides by a symbol"),
        ("1/(a - a)", "or by zero"),
        ("a**-1", "whole power"),
        ("a**0.5", "whole power"),
        ("a**101", "whole power from 0 to 100"),
        ("(a**60)**2", "degree is over 100"),
        ("(9**99)**99", "over 100 digits"),
        ("1e999999999", "over 100 digits"),
        ("(a+b+c+d+e+f)**50", "over 20,000 products"),
        pytest.param("(" * 2000, "nest over 50", id="nesting"),
        pytest.param("a+" * 5001, "limit of 10,000 characters", id="length"),
        (1.5, "as text"),
    ],
)
def test_bad_text_is_refused(text, reason):
    with pytest.raises(ValueError, match=reason):
        dpo.parse(text)


def test_substitute_is_exact():
    assert dpo.parse("p*q**2 + r").substitute({"q": 0.1, "r": 0}) == dpo.parse("p/100")
