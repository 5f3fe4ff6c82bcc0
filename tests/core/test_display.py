import ratewright as rw


def test_a_notebook_shows_levels_as_text_and_not_as_markup():
    model = rw.glm("y ~ area", {"y": [1, 2, 3], "area": ["a", "a", "<b>"]}, family="poisson")
    for result in (model.summary(), model.coefficients, model.relativities()):
        page = result._repr_html_()
        assert "<table" in page
        assert "&lt;b&gt;" in page
        assert "<b>" not in page
