# Functions that models.R, procedures.R and cases.R share. Run those from the repository's root:
#
#   Rscript tests/reference/models.R            # compare R's results with the committed file
#   Rscript tests/reference/models.R --write    # replace the results in the file
#
# Each script takes the specification (data, formula, family) from the JSON file, and recomputes its results.
# They need MASS, mgcv, glmnet, sandwich and jsonlite. The public data are read from the directory in
# RATEWRIGHT_DATA, and converted from Parquet by `python` with polars.
suppressMessages({
  library(jsonlite)
  library(splines)
})

# R's default of 1e-8 leaves errors of 1e-5 in the coefficients of a non-canonical link.
GLM_CONTROL <- glm.control(epsilon = 1e-14, maxit = 200)

read_public_data <- function(name) {
  parquet_path <- file.path(Sys.getenv("RATEWRIGHT_DATA"), paste0(name, ".parquet"))
  csv_path <- file.path(tempdir(), paste0(name, ".csv"))
  script <- "import sys, polars; polars.read_parquet(sys.argv[1]).write_csv(sys.argv[2])"
  if (!file.exists(csv_path) && system2("python", shQuote(c("-c", script, parquet_path, csv_path))) != 0) {
    stop("Cannot convert ", parquet_path, ". Set RATEWRIGHT_DATA, and put a python with polars on the PATH.")
  }
  read.csv(csv_path, stringsAsFactors = TRUE)
}

# In ratewright's formulas C(x) is factor(x). Defining it keeps the coefficient names equal.
parse_formula <- function(text) {
  as.formula(text, env = list2env(list(C = factor), parent = globalenv()))
}

# `specification` has `family`, `link` and, for the families that need one, `theta` or `power`.
build_family <- function(specification) {
  link <- sub("inverse_squared", "1/mu^2", specification$link)
  switch(specification$family,
    gamma = Gamma(link),
    inverse_gaussian = inverse.gaussian(link),
    lognormal = gaussian(),
    negative_binomial = MASS::negative.binomial(specification$theta, link),
    tweedie = mgcv::Tweedie(specification$power, link),
    get(specification$family)(link)
  )
}

compute_offset <- function(specification, data) {
  offset <- numeric(nrow(data))
  if (!is.null(specification$exposure)) offset <- offset + log(data[[specification$exposure]])
  if (!is.null(specification$offset)) offset <- offset + data[[specification$offset]]
  offset
}

get_prior_weights <- function(specification, data) {
  if (is.null(specification$weights)) rep(1, nrow(data)) else data[[specification$weights]]
}

# Returns the full log-likelihood at the maximum-likelihood dispersion, where Var(y) = dispersion V(mu) / w.
# logLik() differs: it counts a row w times, and uses the deviance's estimate of a gamma dispersion.
# For the lognormal family, y and mu are on the log scale.
maximise_loglik <- function(specification, y, mu, w, deviance) {
  compute_loglik <- function(dispersion) {
    scale <- dispersion / w
    sum(switch(specification$family,
      poisson = dpois(round(w * y), w * mu, log = TRUE),
      negative_binomial = dnbinom(y, size = specification$theta, mu = mu, log = TRUE),
      binomial = dbinom(y, 1, mu, log = TRUE),
      gaussian = dnorm(y, mu, sqrt(scale), log = TRUE),
      lognormal = dlnorm(exp(y), mu, sqrt(scale), log = TRUE),
      gamma = dgamma(y, shape = 1 / scale, scale = mu * scale, log = TRUE),
      inverse_gaussian = -log(2 * pi * scale * y^3) / 2 - (y - mu)^2 / (2 * scale * y * mu^2),
      tweedie = compute_tweedie_log_density(y, mu, specification$power, scale)
    ))
  }
  if (specification$family %in% c("poisson", "negative_binomial", "binomial")) {
    return(list(loglik = compute_loglik(1)))
  }
  dispersion <- deviance / length(y) # Exact for the gaussian, lognormal and inverse Gaussian families.
  if (specification$family %in% c("gamma", "tweedie")) {
    objective <- function(log_ratio) compute_loglik(dispersion * exp(log_ratio))
    dispersion <- dispersion * exp(optimize(objective, c(-2, 3), maximum = TRUE, tol = 1e-10)$maximum)
  }
  list(loglik = compute_loglik(dispersion), dispersion_ml = dispersion)
}

compute_tweedie_log_density <- function(y, mu, power, scale) {
  log_density <- -mu^(2 - power) / (scale * (2 - power)) # The mass at zero.
  is_positive <- y > 0
  log_density[is_positive] <- mgcv::ldTweedie(
    y[is_positive], mu[is_positive], rep(power, sum(is_positive)), scale[is_positive]
  )[, 1]
  log_density
}

# Returns a named vector with the relative difference of every value in two nested lists. A difference from
# zero is absolute, and unequal text or structure counts as infinite.
compute_differences <- function(computed, committed, path) {
  if (is.list(committed)) {
    if (length(computed) != length(committed) || !setequal(names(computed), names(committed))) {
      return(setNames(Inf, path))
    }
    keys <- if (is.null(names(committed))) seq_along(committed) else names(committed)
    return(unlist(lapply(keys, function(key) {
      compute_differences(computed[[key]], committed[[key]], paste(path, key, sep = "/"))
    })))
  }
  if (is.numeric(committed) && is.numeric(computed)) {
    return(setNames(abs(computed - committed) / if (committed == 0) 1 else abs(committed), path))
  }
  setNames(if (identical(computed, committed)) 0 else Inf, path)
}

# Writes `computed` to `path` under --write. Otherwise prints the values that differ from the file's by more
# than `tolerance`, or than the entry of `key_tolerances` for a key in their path.
# Returns whether the file now agrees.
write_or_compare <- function(computed, path, tolerance, key_tolerances = c(), indent = 2) {
  text <- toJSON(computed, auto_unbox = TRUE, digits = NA, null = "null", na = "null", pretty = indent)
  if ("--write" %in% commandArgs()) {
    writeLines(text, path, useBytes = TRUE)
    return(TRUE)
  }
  differences <- compute_differences(parse_json(text), read_json(path), "")
  cat(sprintf("%s: %d values, largest relative difference %.1e\n", path, length(differences), max(differences)))
  tolerances <- rep(tolerance, length(differences))
  for (key in names(key_tolerances)) tolerances[grepl(paste0("/", key), names(differences))] <- key_tolerances[key]
  failures <- differences[differences > tolerances]
  cat(sprintf("  %s differs by %.1e\n", names(failures), failures), sep = "")
  length(failures) == 0
}
