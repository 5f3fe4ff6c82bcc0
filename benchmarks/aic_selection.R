# For each replicate in a CSV file, prints mgcv's corrected AIC with a term minus the AIC without it.
suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
base_formula <- claims ~ area + offset(log(exposure))
full_formula <- update(base_formula, paste(". ~ . +", arguments[2]))
portfolios <- read.csv(arguments[1])
for (rows in split(portfolios, portfolios$replicate)) {
  for (name in c("area", "zone_40", "zone_300")) rows[[name]] <- factor(rows[[name]])
  # Poisson rows with equal predictors can be summed without changing the fit or a difference of AICs.
  predictors <- setdiff(all.vars(full_formula), c("claims", "exposure"))
  if (!"x" %in% predictors) rows <- aggregate(rows[c("claims", "exposure")], rows[predictors], sum)
  full <- gam(full_formula, poisson, rows, method = "REML")
  cat(AIC(full) - AIC(glm(base_formula, poisson, rows)), "\n")
}
