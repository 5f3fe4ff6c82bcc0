"""Any formula gives a model or a RatewrightError.

With atheris installed: python fuzz/formulas.py -max_total_time=120
"""

import re
import sys
import warnings
from contextlib import suppress

import atheris
from instrumentation import import_instrumented

import ratewright as rw

import_instrumented()

DATA = {
    "y": [0, 1, 3, 2, 1, 0, 4, 1, 2, 5, 0, 1],
    "x": [0.1, 0.7, -0.3, 0.9, 11, 0, 0.4, 0.3, 0.6, 0.5, 2, 3],
    "n": [1, 2, 3] * 4,
    "a": list("pqrp") * 3,
    "b": [True, False] * 6,
    "m": [None, "u", "v"] * 4,
    "g": [1, 2, 3, None] * 3,
    "e": [None] * 12,
    "k": [1] * 12,
}
MAX_DEPTH = 6
# A grammar: each capital is a nonterminal, and | separates its productions.
RULES = {
    "T": "V|F|F|B|T + T|T:T|T*T|T/T|T - T|(T)^N|(T)|0|1|.|offset(V)",
    "V": "x|n|a|b|m|g|e|k|y|I(W)|log(W)|exp(W)|sqrt(W)|clip(W, W, W)|hinge(W, N)",
    "W": "V|V|N|W + W|W * W|W/W|W^W|-W|W > W|W == Q|(W) & (W)|!W|Q",
    "F": "factor(VO)|band(V, LO)|band(V, quantiles=NO)|group(V, {Q: L}O)|lump(V, NO)|fixed(V, {Q: N}O)"
    "|factor(FO)|group(F, {Q: Q})|lump(F, NO)|fixed(F, {Q: N})",
    "B": "poly(V, N)|poly(V, N, raw=True)|bs(V, df=N)|ns(V, df=N)|bs(V, knots=L, degree=N)"
    "|ns(V, knots=L, boundary_knots=L)|bs(V, df=N, boundary_knots=L)",
    "O": "||, base=Q|, missing=Q|, missing=QO",
    "L": "[N]|[N, N]|[Q, Q]|[]|N|[L]|{Q: L}",
    "Q": '"p"|"u"|"1"|""|"other"|"[1, inf)"|N|True',
    "N": "2|3|1|0|0.5|-1|4|0.1|20|1e-320|1e140|1e308",
}


def expand_symbol(symbol, choices, depth=0):
    """Return the text that `symbol` derives, taking each rule's index from the iterator `choices`."""
    options = RULES[symbol].split("|")
    text = options[next(choices, 0) % len(options) if depth < MAX_DEPTH else 0]
    return re.sub(r"(?!True)[TVWFBOLQN]", lambda match: expand_symbol(match[0], choices, depth + 1), text)


def test_one_input(data):
    """Fit raw text if the first byte is odd, and otherwise a formula derived from the grammar."""
    is_raw = data[:1] and data[0] % 2
    formula = "y ~ " + (data[1:].decode(errors="replace") if is_raw else expand_symbol("T", iter(data[1:])))
    try:
        with suppress(rw.RatewrightError):
            model = rw.glm(formula, DATA, family="poisson", missing="drop")
            str(model.summary()), model.relativities(), model.predict_interval()
    except Exception as error:
        error.add_note(formula)
        raise


if __name__ == "__main__":
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", rw.FitWarning)
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
