"""Why the penalty is 2k, measured on the user's own model, and when it is too small."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

import numpy as np
import polars as pl

from ratewright.core.arrays import FloatArray
from ratewright.core.display import Displayable, DisplayBlock, Heading
from ratewright.core.errors import ConvergenceError, DataError, NoLikelihoodError, OptionError
from ratewright.core.option_checks import check_seed
from ratewright.core.phrases import format_count
from ratewright.core.progress import track_progress
from ratewright.design.model_frame import ModelFrame
from ratewright.evaluation.comparability import check_model
from ratewright.model.fit_result import FitResult
from ratewright.model.model import Model
from ratewright.model.prediction import PredictionChunk
from ratewright.model.sandwich import sum_score_products

# The printed result says that AIC's penalty is too small if Takeuchi's k exceeds this multiple of k.
MAX_TAKEUCHI_RATIO = 1.2


@dataclass(frozen=True, repr=False)
class Optimism(Displayable):
    """The result of `rw.optimism`.

    Attributes
    ----------
    table : polars.DataFrame
        For each `quantity`, in log-likelihood: its mean over the simulations (`estimate`), its `std_error`,
        and its value in `theory`.
    k : float
        The model's number of parameters.
    takeuchi_k : float
        Takeuchi's effective number of parameters on the real rows.
    replicates, failed : int
        The number of simulated portfolios that had a finite fit, and that had none.
    """

    table: pl.DataFrame
    k: float
    takeuchi_k: float
    replicates: int
    failed: int

    @property
    def training_gain(self) -> float:
        """A refit's mean gain in log-likelihood over the true parameters, on its training rows."""
        return float(self.table["estimate"][0])

    @property
    def test_loss(self) -> float:
        """A refit's mean loss in log-likelihood against the true parameters, on new rows."""
        return float(self.table["estimate"][1])

    @property
    def optimism(self) -> float:
        """The sum of `training_gain` and `test_loss`."""
        return float(self.table["estimate"][2])

    def build_blocks(self) -> list[DisplayBlock]:
        """Return the table and the verdict on AIC's penalty, for display."""
        verdict = "so AIC's penalty suits these data"
        if self.takeuchi_k > MAX_TAKEUCHI_RATIO * self.k:
            verdict = "so the data vary more than the family allows, and AIC's 2k penalty is too small"
        failures = f" {format_count(self.failed, 'more portfolio')} had no finite fit." if self.failed else ""
        return [
            Heading("Optimism of the training log-likelihood"),
            self.table,
            f"From {self.replicates:,} portfolios simulated from the model and refitted.{failures}",
            f"On the real data, Takeuchi's effective k is {self.takeuchi_k:.1f} against k = "
            f"{self.k:.4g}, {verdict}.",
        ]


def optimism(model: Model, replicates: int = 200, seed: int = 0) -> Optimism:
    """Measure by parametric bootstrap how much better a refit looks on its own rows than on fresh ones.

    The training gain over the true parameters should be near k/2, the test loss near k/2, and their sum,
    the optimism, near k. Takeuchi's k is trace(J⁻¹K) for the coefficients, plus one for each other parameter.

    Parameters
    ----------
    model : Model
        A model with a likelihood and its training rows, and no `frequency_weights`.
    replicates : int, default 200
        The number of portfolios to simulate and refit.
    seed : int, default 0
        The seed of the simulations.

    Returns
    -------
    Optimism
        The means over the simulations, and Takeuchi's k.

    Raises
    ------
    NoLikelihoodError
        If the model has no likelihood.
    OptionError
        If the model has `frequency_weights`, or `replicates` or `seed` is out of range.
    ConvergenceError
        If fewer than two simulated portfolios have a finite fit.

    Examples
    --------
    >>> model = rw.glm("claims ~ area", rw.datasets.motor(5_000), family="poisson", exposure="exposure")
    >>> abs(rw.optimism(model).optimism - model.n_params) < 1
    True
    """
    check_model(model)
    check_seed(seed)
    if not (isinstance(replicates, (int, Integral)) and replicates > 1):
        raise OptionError(f"replicates must be a whole number above 1, not {replicates!r}.")
    if model.roles.frequency_weights:
        raise OptionError(
            "A simulation needs a row for each observation. Repeat the rows, without frequency_weights."
        )
    dispersion = model.dispersion_ml
    context = model.create_fit_context()
    draws = []
    with model.configure_numerics(), track_progress("Simulating") as report:
        factor = model.estimates.covariance.to_dense_factor()
        score_trace = np.trace(sum_score_products(model.predict_chunks(), factor, "hc0"))
        bootstrap = _ParametricBootstrap(
            model.result, model.predictor.create_evaluator(context.summary, is_strict=False)
        )
        for replicate in range(replicates):
            report(f"portfolio {replicate + 1} of {replicates}")
            train, test = (
                context.summary.frames.map(partial(bootstrap.simulate_response, (seed, replicate, part)))
                for part in (0, 1)
            )
            train = train.persist_chunks()  # A failure to simulate is not a failure to fit.
            with suppress(ConvergenceError, DataError, NoLikelihoodError):
                refit = context.with_model_frames(train).fit(model.parsed_formula, model.result)
                compute_gain = partial(bootstrap.compute_loglik_gain, refit)
                draws.append([train.sum_chunks(compute_gain), -test.sum_chunks(compute_gain)])
    results = np.array([[gain, loss, gain + loss] for gain, loss in draws if np.isfinite(gain + loss)])
    if len(results) < 2:
        raise ConvergenceError("The simulated portfolios had no finite fits. Merge the model's thin levels.")
    table = pl.DataFrame(
        {
            "quantity": ["training gain", "test loss", "optimism"],
            "estimate": results.mean(axis=0),
            "std_error": results.std(axis=0, ddof=1) / np.sqrt(len(results)),
            "theory": np.array([0.5, 0.5, 1]) * model.n_params,
        }
    )
    takeuchi_k = float(score_trace) / dispersion + model.n_params - model.edf
    return Optimism(table, model.n_params, takeuchi_k, len(results), replicates - len(results))


@dataclass(frozen=True)
class _ParametricBootstrap:
    """Simulates responses from the fit `truth`, and scores refits against it."""

    truth: FitResult
    evaluate: Callable[[ModelFrame], PredictionChunk]

    def simulate_response(self, seed: tuple[int, ...], frame: ModelFrame) -> ModelFrame:
        """Return the frame with a response drawn from `truth`."""
        generator = np.random.default_rng([*seed, *frame.inputs.row_indices[:1]])
        y = self.truth.family.sample(generator, *self._compute_distribution(self.truth, self.evaluate(frame)))
        return replace(frame, response=replace(frame.response, y=y))

    def compute_loglik_gain(self, refit: FitResult, frame: ModelFrame) -> float:
        """Return the refit's log-likelihood less the truth's."""
        chunk = self.evaluate(frame)
        refit_loglik, true_loglik = (
            result.family.compute_log_density(
                frame.response.y, *self._compute_distribution(result, chunk)
            ).sum()
            for result in (refit, self.truth)
        )
        return float(refit_loglik - true_loglik)

    def _compute_distribution(
        self, result: FitResult, chunk: PredictionChunk
    ) -> tuple[FloatArray, FloatArray, float]:
        """Return each row's mu and weight, and the dispersion."""
        if isinstance(result.likelihood, str):
            raise NoLikelihoodError(result.likelihood)
        mu = replace(chunk, estimates=result.solution.estimates).mu
        return mu, chunk.prior_weights, result.likelihood.dispersion
