"""How each tool fits a problem. A `prepare_` function converts the inputs, and returns the fit to be timed.

The fit returns a function that gives the fitted means, from which one formula computes every deviance.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import ratewright as rw


def prepare_ratewright(problem, job):
    family = rw.Tweedie(problem.power) if problem.power else problem.family
    penalty = rw.Lasso(folds=5, path_length=50) if job == "lasso_cv" else None
    column_options = {"exposure": problem.exposure, "weights": problem.weights}

    def fit():
        model = rw.glm(problem.formula, problem.frame, family=family, penalty=penalty, **column_options)
        model = rw.step(model, direction="backward").model if job == "step" else model
        _ = model.coefficients, model.aic
        return model.predict

    return fit


def _convert_inputs(problem):
    frame = problem.frame
    x = frame.select(*problem.factors, *problem.numbers, *problem.smooths).to_pandas()
    offset = np.log(frame[problem.exposure].to_numpy()) if problem.exposure else None
    weights = frame[problem.weights].to_numpy().astype(float) if problem.weights else None
    return x, frame[problem.response].to_numpy().astype(float), offset, weights


def prepare_glum(problem, job):
    import glum

    x, y, offset, weights = _convert_inputs(problem)
    family = glum.TweedieDistribution(problem.power) if problem.power else problem.family

    def fit():
        model = glum.GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True)
        model.fit(x, y, sample_weight=weights, offset=offset)
        return lambda: model.predict(x, offset=offset)

    return fit


def prepare_sklearn(problem, job):
    from sklearn import compose, linear_model, preprocessing

    x, y, offset, weights = _convert_inputs(problem)
    exposure = 1.0 if offset is None else np.exp(offset)
    y = y / exposure
    weights = weights if offset is None else exposure
    dummies = preprocessing.OneHotEncoder(drop="first")

    def fit():
        encoder = compose.make_column_transformer((dummies, problem.factors), remainder="passthrough")
        matrix = encoder.fit_transform(x) if problem.factors else x.to_numpy()
        if problem.family == "binomial":
            logistic = linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky").fit(matrix, y)
            return lambda: logistic.predict_proba(matrix)[:, 1]
        power = problem.power or {"poisson": 1, "gamma": 2}[problem.family]
        model = linear_model.TweedieRegressor(power=power, link="log", alpha=0, solver="newton-cholesky")
        model.fit(matrix, y, sample_weight=weights)
        return lambda: model.predict(matrix) * exposure

    return fit


def prepare_superglm(problem, job):
    import superglm as sg

    x, y, offset, weights = _convert_inputs(problem)
    families = {"tweedie": sg.Tweedie(problem.power or 1.5), "negative_binomial": sg.NegativeBinomial(1.0)}
    features = {name: sg.Categorical() for name in problem.factors}
    features |= {name: sg.Numeric() for name in problem.numbers}
    features |= {name: sg.Spline("cr", k=10, knot_strategy="quantile") for name in problem.smooths}

    def fit():
        family = families.get(problem.family, problem.family)
        model = sg.SuperGLM(family, features=features, selection_penalty=0.0, discrete=job == "smooth")
        methods = {"theta": model.estimate_theta, "power": model.estimate_p, "smooth": model.fit_reml}
        methods.get(job, model.fit)(x, y, sample_weight=weights, offset=offset)
        return lambda: model.predict(x, offset=offset)

    return fit


def prepare_rustystats(problem, job):
    import rustystats as rs

    terms = {name: {"type": "categorical"} for name in problem.factors}
    terms |= {name: {"type": "linear"} for name in problem.numbers}
    family = {"family": "negbinomial", "theta": "estimate"} if job == "theta" else {"family": problem.family}

    def fit():
        column_options = {"exposure": problem.exposure, "weights": problem.weights}
        model = rs.glm_dict(problem.response, terms, problem.frame, **family, **column_options).fit()
        return lambda: np.asarray(model.predict(problem.frame))

    return fit


def prepare_r(problem, job):
    """Return a fit by R, which measures its own time, without that of reading the data."""
    rscript = os.environ.get("RSCRIPT") or shutil.which("Rscript")
    if rscript is None:
        raise ImportError("Rscript")

    def fit():
        with tempfile.TemporaryDirectory() as directory:
            problem.frame.select(problem.columns).write_csv(Path(directory, "rows.csv"))
            script = Path(__file__).with_name("peers.R")
            arguments = [job, problem.formula, problem.exposure, *problem.factors]
            subprocess.run([rscript, script, *arguments], cwd=directory, check=True, capture_output=True)
            seconds, *means = np.fromfile(Path(directory, "result.bin"))

        def predict():
            return np.array(means)

        predict.seconds = seconds
        return predict

    return fit
