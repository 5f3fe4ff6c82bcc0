"""How often AIC admits a penalised term, beside mgcv: python benchmarks/aic_selection.py [replicates]

Each portfolio is fitted with and without the term, once where the term is pure noise and once where it has
a real effect. mgcv fits the same portfolios, if R is installed. It has no fused lasso.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import ratewright as rw

ROW_COUNT = 3_000
# Each term, with the mgcv term that it is compared with.
TERMS = {
    "s(x)": "s(x)",
    "credibility(zone_40)": "s(zone_40, bs = 're')",
    "credibility(zone_300)": "s(zone_300, bs = 're')",
    "fuse(x)": None,
}


def simulate_portfolio(seed: int, term: str, has_effect: bool) -> pl.DataFrame:
    """Return Poisson claim counts that depend on `area` and, if `has_effect`, on the variable of `term`."""
    generator = np.random.default_rng(seed)
    area = generator.integers(0, 4, ROW_COUNT)
    exposure = generator.uniform(0.2, 1, ROW_COUNT)
    x = generator.uniform(0, 1, ROW_COUNT)
    zone_40 = generator.integers(0, 40, ROW_COUNT)
    zone_300 = generator.integers(0, 300, ROW_COUNT)
    effects = {
        "s(x)": 0.25 * np.sin(2 * np.pi * x),
        "credibility(zone_40)": generator.normal(0, 0.3, 40)[zone_40],
        "credibility(zone_300)": generator.normal(0, 0.4, 300)[zone_300],
        "fuse(x)": 0.5 * (x > 0.7),
    }
    claims = generator.poisson(exposure * np.exp(-1.2 + 0.2 * area + has_effect * effects[term]))
    variables = {"area": area.astype(str), "x": x, "zone_40": zone_40, "zone_300": zone_300}
    return pl.DataFrame(variables | {"exposure": exposure, "claims": claims})


def compute_aic_change(portfolio: pl.DataFrame, term: str) -> float:
    """Return the AIC with `term` minus the AIC without it."""
    base = rw.glm("claims ~ area", portfolio, family="poisson", exposure="exposure")
    return base.update(f"~ . + {term}").aic - base.aic


def compute_mgcv_aic_changes(portfolios: list[pl.DataFrame], mgcv_term: str) -> np.ndarray:
    """Return mgcv's AIC with `mgcv_term` minus its AIC without it, for each portfolio."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "portfolios.csv"
        pl.concat(rows.with_columns(replicate=index) for index, rows in enumerate(portfolios)).write_csv(path)
        command = ["Rscript", str(Path(__file__).with_suffix(".R")), str(path), mgcv_term]
        return np.array(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split(), float)


def print_admission_rates(replicate_count: int) -> None:
    print("| Term | Truth | ratewright | mgcv |\n|---|---|---|---|")
    for term, mgcv_term in TERMS.items():
        for has_effect in (False, True):
            portfolios = [simulate_portfolio(seed, term, has_effect) for seed in range(replicate_count)]
            rate = np.mean([compute_aic_change(portfolio, term) < 0 for portfolio in portfolios])
            mgcv_rate = ""
            if mgcv_term and shutil.which("Rscript"):
                mgcv_rate = f"{np.mean(compute_mgcv_aic_changes(portfolios, mgcv_term) < 0):.1%}"
            print(
                f"| `{term}` | {'effect' if has_effect else 'noise'} | {rate:.1%} | {mgcv_rate} |", flush=True
            )


if __name__ == "__main__":
    print_admission_rates(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
