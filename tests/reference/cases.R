# Recomputes the expected numbers in tests/cases/*/case.json from each case's own CSV files. A case that
# expects an error has none. references.R has the usage.
#
# glm() fails on several cases, so the fit is Fisher scoring with step halving, from the mean, on an orthonormal
# basis of the design. It uses R's model matrices and family objects.
source("tests/reference/references.R")

MAX_ITERATIONS <- 2000
MAX_HALVINGS <- 40
# An exactly aliased column leaves a residual near 1e-16 of its norm, and the cube of a year about 1e-6.
RANK_TOLERANCE <- 1e-11
# A smaller value is the limit 0 of a separated or boundary fit.
ZERO_TOLERANCE <- 1e-10

read_case_data <- function(path) {
  read.csv(path, check.names = FALSE, na.strings = "", encoding = "UTF-8")
}

# Returns the coefficients of `x`, whose columns must span the constant.
fit_by_scoring <- function(x, y, w, offset, family) {
  compute_deviance <- function(beta) {
    eta <- drop(x %*% beta) + offset
    mu <- family$linkinv(eta)
    if (family$valideta(eta) && family$validmu(mu)) sum(family$dev.resids(y, mu, w)) else Inf
  }
  beta <- qr.solve(x, rep(family$linkfun(weighted.mean(y, w)), length(y)))
  for (iteration in seq_len(MAX_ITERATIONS)) {
    eta <- drop(x %*% beta) + offset
    mu <- family$linkinv(eta)
    root_weights <- sqrt(w / family$variance(mu)) * abs(family$mu.eta(eta))
    step <- qr.coef(qr(root_weights * x, LAPACK = TRUE), root_weights * (y - mu) / family$mu.eta(eta))
    candidates <- lapply(2^-(0:MAX_HALVINGS), function(step_size) beta + step_size * step)
    deviances <- vapply(candidates, compute_deviance, 0)
    if (min(deviances) >= compute_deviance(beta)) {
      return(beta)
    }
    beta <- candidates[[which.min(deviances)]]
  }
  stop("Fisher scoring did not converge in ", MAX_ITERATIONS, " iterations.")
}

# Returns a function that maps rows of the model matrix to a basis that is orthonormal on `x`, without aliased
# columns. Centring first keeps the precision of columns that are nearly constant.
build_basis <- function(x) {
  centres <- c(0, colMeans(x)[-1])
  decomposition <- qr(sweep(x, 2, centres), tol = RANK_TOLERANCE)
  independent <- seq_len(decomposition$rank)
  triangle <- qr.R(decomposition)[independent, independent, drop = FALSE]
  function(rows) {
    centred <- sweep(rows, 2, centres)[, decomposition$pivot[independent], drop = FALSE]
    t(backsolve(triangle, t(centred), transpose = TRUE))
  }
}

compute_expected_values <- function(case, directory) {
  # The only case that estimates theta is underdispersed, so its maximum is the Poisson limit.
  if (case$family == "negative_binomial" && is.null(case$theta)) case$family <- "poisson"
  family <- build_family(case)
  data <- read_case_data(file.path(directory, "data.csv"))
  is_used <- get_prior_weights(case, data) > 0 & is.finite(compute_offset(case, data))
  used_data <- data[is_used, ]
  frame <- model.frame(parse_formula(case$formula), used_data)
  predictors <- delete.response(terms(frame))
  build_matrix <- function(rows) {
    model.matrix(predictors, model.frame(predictors, rows, xlev = .getXlevels(predictors, frame)))
  }
  transform_rows <- build_basis(build_matrix(used_data))
  x <- transform_rows(build_matrix(used_data))
  y <- as.numeric(model.response(frame))
  w <- get_prior_weights(case, used_data)
  offset <- compute_offset(case, used_data)
  beta <- fit_by_scoring(x, y, w, offset, family)
  predict_means <- function(rows) {
    unname(family$linkinv(drop(transform_rows(build_matrix(rows)) %*% beta) + compute_offset(case, rows)))
  }
  mu <- predict_means(used_data)
  deviance <- sum(family$dev.resids(y, mu, w))
  null_mu <- family$linkinv(fit_by_scoring(matrix(1, length(y)), y, w, offset, family) + offset)
  values <- list(
    deviance = deviance,
    null_deviance = sum(family$dev.resids(y, null_mu, w)),
    loglik = maximise_loglik(case, y, mu, w, deviance)$loglik,
    rank = ncol(x),
    fitted = predict_means(data)
  )
  if ("predicted" %in% names(case$expect)) {
    values$predicted <- predict_means(read_case_data(file.path(directory, "new.csv")))
  }
  lapply(values, function(value) ifelse(abs(value) < ZERO_TOLERANCE, 0, value))
}

has_failure <- FALSE
for (directory in list.dirs("tests/cases", recursive = FALSE)) {
  path <- file.path(directory, "case.json")
  case <- read_json(path)
  if (case$expect$outcome == "error") next
  values <- compute_expected_values(case, directory)
  keys <- intersect(names(case$expect), names(values))
  case$expect[keys] <- values[keys]
  has_failure <- !write_or_compare(case, path, case$expect$rtol, indent = 1) || has_failure
}
quit(status = has_failure)
