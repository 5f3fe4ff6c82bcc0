# Writes sandwich_leverage.json. Run from this directory with: Rscript sandwich_leverage.R
# Level E has one row, which it fits exactly. The other coefficients, and their sandwich covariances,
# are therefore those of the fit without that row. With the row, vcovHC's HC3 divides 0 by 0.
library(sandwich)
set.seed(1)
rows <- data.frame(area = rep(c("A", "B", "C"), 20), x = round(rnorm(60), 2), fleet = rep(1:12, each = 5))
rows$claims <- rpois(60, exp(0.5 + 0.3 * rows$x))
fit <- glm(claims ~ x + area, poisson, rows, control = glm.control(epsilon = 1e-14))
fit <- update(fit, start = coef(fit))  # The working weights of a fit lag one iteration behind.
reference <- list(
  rows = rbind(rows, data.frame(area = "E", x = 0.7, fleet = 3, claims = 2)),
  hc0 = vcovHC(fit, "HC0"), hc3 = vcovHC(fit, "HC3"), cluster = vcovCL(fit, ~fleet, type = "HC0")
)
jsonlite::write_json(reference, "sandwich_leverage.json", digits = NA, dataframe = "columns")
