"""The text and HTML reprs."""

from xml.etree import ElementTree

from tests.support.fields import cloudy, ocean


def test_the_repr_says_what_was_fitted_and_how_well():
    result = cloudy(ocean()).eof.dineof(4, detrend=True)
    text = repr(result)
    assert text.startswith("<xeof dineof: 4 modes>")
    for fact in ("48 time", "186 of 12 lat x 16 lon", "cos(latitude)", "mean, trend"):
        assert fact in text
    assert f"{result.variance_fraction[0].item():.1%}" in text
    assert f"RMSE {result.validation.attrs['rmse']:.4g} K" in text


def test_the_html_holds_the_same_facts_and_users_text_stays_text():
    sst = cloudy(ocean()).rename("<script>alert(1)</script>").assign_attrs(units="$ & <b>$")
    result = sst.eof.dineof(2)
    page = ElementTree.fromstring(result._repr_html_())
    assert {node.tag for node in page.iter()} == {"div", "strong", "table", "tr", "th", "td"}
    assert {name.text: fact.text for name, fact in page.iter("tr")} == result._facts()
    assert sst.name in "".join(page.itertext())
    assert "mathjax_ignore" in page.get("class")
