"""Whether a model's predictions add up to the actual total on its training rows."""

from ratewright.execution.datasets import ChunkedDataset
from ratewright.model.prediction import PredictionChunk
from ratewright.model.statistics import ModelStatistics

# A difference between the totals is reported if it is both material and beyond chance.
MAX_RELATIVE_DIFFERENCE = 0.05
MAX_STANDARD_ERRORS = 3


def measure_imbalance(model: ModelStatistics, chunks: ChunkedDataset[PredictionChunk]) -> float | None:
    """Return the actual over the expected total, or None if the two agree.

    The lognormal is prone to imbalance: its mean is the median times a factor that assumes normal logs.
    """

    def sum_totals(chunk: PredictionChunk) -> tuple[float, ...]:
        squared_errors = chunk.prior_weights * (chunk.response.y - chunk.mean) ** 2
        return tuple(map(chunk.response.sum_weighted, (chunk.response.y, chunk.mean, squared_errors)))

    if model.family.bounds[0] < 0:
        return None
    actual, expected, variance = chunks.sum_chunks(sum_totals)
    tolerance = max(MAX_RELATIVE_DIFFERENCE * expected, MAX_STANDARD_ERRORS * variance**0.5)
    return actual / expected if abs(actual - expected) > tolerance else None


def describe_remedy(model: ModelStatistics) -> str:
    """Return the advice for a model whose totals do not balance."""
    if model.family.compute_retransformation_factor(1.0) != 1:
        return "Use the gamma family, whose mean needs no assumed shape, or rebalance with losses=."
    if exposure := model.roles.exposure_column:
        return (
            f'Model the response divided by {exposure}, with weights="{exposure}", or rebalance with losses=.'
        )
    return "Look for a missing term or very large claims, or rebalance with losses=."
