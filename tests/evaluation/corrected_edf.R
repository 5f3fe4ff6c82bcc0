# Writes corrected_edf.json: simulated rows, and mgcv's conditional and corrected degrees of freedom for them.
# Run from this directory: Rscript corrected_edf.R
library(mgcv)
set.seed(1)
n <- 400
rows <- data.frame(x = sample(0:9, n, TRUE), z = sample(0:9, n, TRUE), zone = sample(150, n, TRUE), make = sample(12, n, TRUE))
eta <- 0.5 * sin(rows$x / 1.5) + 0.01 * (rows$z - 4)^2 + rnorm(150, 0, 0.35)[rows$zone] + rnorm(12, 0, 0.25)[rows$make]
rows$count <- rpois(n, exp(eta + 0.5))
rows$amount <- round(eta + rnorm(n, 0, 0.7), 2)
rows$noise <- rpois(n, 2)
frame <- transform(rows, zone = factor(zone), make = factor(make))
formulas <- c(
  "count ~ credibility(make)", "count ~ credibility(zone)", "count ~ s(x)", "count ~ s(x) + s(z)",
  "count ~ s(x) + credibility(zone) + credibility(make)", "amount ~ credibility(make)", "amount ~ s(x)",
  "amount ~ s(x) + s(z) + credibility(zone)", "noise ~ credibility(make)", "noise ~ credibility(zone)", "noise ~ s(x)"
)
cases <- lapply(formulas, function(formula) {
  family <- if (startsWith(formula, "amount")) "gaussian" else "poisson"
  translated <- gsub("credibility\\((\\w+)\\)", "s(\\1, bs = 're')", gsub("s\\((\\w)\\)", "s(\\1, bs = 'cr')", formula))
  fit <- gam(as.formula(translated), family, frame, method = "REML")
  list(formula = formula, family = family, edf = sum(fit$edf), corrected_edf = sum(fit$edf2), aic = AIC(fit))
})
jsonlite::write_json(list(rows = as.list(rows), cases = cases), "corrected_edf.json", auto_unbox = TRUE, digits = 6)
