"""The data of the timed jobs: public data from the directory in RATEWRIGHT_DATA, or else simulated."""

import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import ratewright as rw

DATA_DIRECTORY = Path(os.environ.get("RATEWRIGHT_DATA", "no data")).resolve()
HAS_PUBLIC_DATA = (DATA_DIRECTORY / "freMTPL2freq.parquet").exists()


@dataclass(frozen=True)
class Problem:
    """A model and its data, in a form that every tool can use."""

    frame: pl.DataFrame
    response: str
    factors: list[str]
    numbers: list[str]
    family: str
    exposure: str | None = None
    weights: str | None = None
    power: float | None = None
    smooths: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        names = [self.response, self.exposure, self.weights, *self.factors, *self.numbers, *self.smooths]
        return [name for name in names if name]

    @property
    def formula(self) -> str:
        terms = [*self.factors, *self.numbers, *(f"s({name})" for name in self.smooths)]
        return f"{self.response} ~ {' + '.join(terms)}"


def cast_to_enums(frame: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    text = [frame[name].cast(pl.String) for name in names]
    return frame.with_columns(column.cast(pl.Enum(column.unique().sort())) for column in text).rechunk()


@cache
def build_frequency_problem() -> Problem:
    if not HAS_PUBLIC_DATA:
        frame = rw.datasets.motor(678_013).with_columns(
            band=pl.col("age") // 10, log_value=pl.col("value").log(), driver=pl.col("age")
        )
        factors = ["band", "area", "body", "fuel", "gender", "colour"]
        numbers = ["bonus", "log_value", "vehicle_age"]
        return Problem(cast_to_enums(frame, factors), "claims", factors, numbers, "poisson", "exposure")
    amounts = pl.read_parquet(DATA_DIRECTORY / "freMTPL2sev.parquet")
    costs = amounts.group_by("IDpol").agg(cost=pl.col("ClaimAmount").clip(0, 100_000).sum(), paid=pl.len())
    frame = (
        pl.read_parquet(DATA_DIRECTORY / "freMTPL2freq.parquet")
        .join(costs, on="IDpol", how="left", maintain_order="left")
        .with_columns(
            pl.col("cost", "paid").fill_null(0),
            claims=pl.col("ClaimNb").clip(0, 4),
            exposure=pl.col("Exposure").clip(0, 1),
            driver=pl.col("DrivAge"),
            VehPower=pl.col("VehPower").clip(0, 9),
            VehAge=pl.sum_horizontal(pl.col("VehAge") >= edge for edge in (1, 11)),
            DrivAge=pl.sum_horizontal(pl.col("DrivAge") >= edge for edge in (21, 26, 31, 41, 51, 71)),
            BonusMalus=pl.col("BonusMalus").clip(0, 150),
            LogDensity=pl.col("Density").log(),
            Area=pl.col("Area").replace_strict(list("ABCDEF"), range(1, 7)),
        )
    )
    factors = ["VehPower", "VehAge", "DrivAge", "VehBrand", "VehGas", "Region"]
    numbers = ["BonusMalus", "LogDensity", "Area"]
    return Problem(cast_to_enums(frame, factors), "claims", factors, numbers, "poisson", "exposure")


def build_premium_problem() -> Problem:
    base = build_frequency_problem()
    frame = base.frame.with_columns(pure=pl.col("cost") / pl.col("exposure"))
    return Problem(frame, "pure", base.factors, base.numbers, "tweedie", weights="exposure", power=1.5)


def build_severity_problem() -> Problem:
    base = build_frequency_problem()
    count = pl.col("paid" if HAS_PUBLIC_DATA else "claims")
    frame = base.frame.filter(pl.col("cost") > 0).with_columns(average=pl.col("cost") / count, count=count)
    return Problem(frame.rechunk(), "average", base.factors, base.numbers, "gamma", weights="count")


def build_postcode_problem() -> Problem:
    if HAS_PUBLIC_DATA:
        frame = pl.read_parquet(DATA_DIRECTORY / "beMTPL97.parquet").rename(
            {"nclaims": "claims", "expo": "exposure"}
        )
        factors = ["coverage", "sex", "fuel", "use", "bm", "postcode"]
        numbers = ["ageph", "power", "agec"]
    else:
        frame = rw.datasets.motor(163_212)
        factors = ["gender", "fuel", "body", "colour", "postcode"]
        numbers = ["age", "bonus", "vehicle_age"]
    frame = frame.filter(pl.col("claims").sum().over("postcode") > 0)
    return Problem(cast_to_enums(frame, factors), "claims", factors, numbers, "poisson", "exposure")


def build_dense_problem() -> Problem:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 500_000)) + 0.7 * rng.normal(size=500_000)
    y = rng.random(500_000) < 1 / (1 + np.exp(1 - rng.normal(0, 0.15, 50) @ x))
    numbers = [f"x{index}" for index in range(50)]
    frame = pl.DataFrame(dict(zip(numbers, x, strict=True)) | {"y": y.astype(float)})
    return Problem(frame, "y", [], numbers, "binomial")


def build_resampled_problem(row_count: int = 10_000_000, seed: int = 0) -> Problem:
    """Return the frequency problem with independently resampled columns and simulated claims."""
    base = build_frequency_problem()
    rng = np.random.default_rng(seed)
    model = rw.glm(base.formula, base.frame, family="poisson", exposure="exposure")
    names = [*base.factors, *base.numbers, "exposure"]
    frame = pl.DataFrame(
        [base.frame[name].gather(rng.integers(0, len(base.frame), row_count)) for name in names]
    )
    return replace(base, frame=frame.with_columns(claims=rng.poisson(model.predict(frame))))


def build_smooth_problem() -> Problem:
    base = build_frequency_problem()
    factors = [name for name in base.factors if name not in ("DrivAge", "band")]
    return replace(base, factors=factors, numbers=base.numbers[2:], smooths=("driver", *base.numbers[:2]))


_COMMON_PEERS = ["glum", "sklearn", "rustystats", "superglm"]
# Each job's problem, and the peers that can fit it.
FIT_JOBS = {
    "frequency": (build_frequency_problem, _COMMON_PEERS),
    "premium": (build_premium_problem, _COMMON_PEERS),
    "severity": (build_severity_problem, _COMMON_PEERS),
    "postcode": (build_postcode_problem, ["glum", "sklearn", "superglm"]),
    "dense": (build_dense_problem, ["glum", "sklearn", "rustystats"]),
    "ten_million": (build_resampled_problem, ["glum"]),
    "theta": (
        lambda: replace(build_frequency_problem(), family="negative_binomial"),
        ["superglm", "rustystats"],
    ),
    "power": (lambda: replace(build_premium_problem(), power=None), ["superglm"]),
    "lasso_cv": (build_frequency_problem, ["r"]),
    "step": (build_frequency_problem, ["r"]),
    "smooth": (build_smooth_problem, ["superglm", "r"]),
}
