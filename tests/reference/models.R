# Recomputes models.json. `expect` holds the values that ratewright must give, and `r_prints` what R's own
# AIC() and summary() print. references.R has the usage.
source("tests/reference/references.R")

PATH <- "tests/reference/models.json"
# glm() stops on the change in deviance, so its results depend on the start by about 1e-6 standard errors. That is
# a larger fraction of an estimate near zero, and of a p-value near 1e-100.
TOLERANCE <- 1e-6
KEY_TOLERANCES <- c(first_rows = 1e-5, std_error = 1e-5, estimate = 1e-4, p_value = 1e-3)
FIRST_ROWS <- 1:8

fit_glm <- function(specification, data) {
  formula <- parse_formula(specification$formula)
  if (specification$family == "lognormal") formula[[2]] <- call("log", formula[[2]])
  data$model_offset <- compute_offset(specification, data)
  if (!is.null(specification$exposure)) formula[[3]] <- call("+", formula[[3]], quote(offset(model_offset)))
  if (specification$family == "negative_binomial") {
    # glm.nb applies epsilon to theta too, whose own iteration cannot reach 1e-14.
    return(MASS::glm.nb(formula, data, control = glm.control(epsilon = 1e-12, maxit = 200)))
  }
  family <- build_family(specification)
  data$prior_weight <- get_prior_weights(specification, data)
  # Start from the mean: a step from R's own start leaves the range of the inverse links.
  start <- numeric(ncol(model.matrix(formula, data)))
  start[1] <- family$linkfun(weighted.mean(eval(formula[[2]], data), data$prior_weight))
  glm(formula, family, data, weights = prior_weight, start = start, control = GLM_CONTROL)
}

compute_model_loglik <- function(specification, model) {
  maximise_loglik(specification, model$y, fitted(model), model$prior.weights, deviance(model))
}

estimate_power <- function(specification, data) {
  compute_profile_loglik <- function(power) {
    specification$power <- power
    compute_model_loglik(specification, fit_glm(specification, data))$loglik
  }
  optimize(compute_profile_loglik, c(1.3, 1.8), maximum = TRUE, tol = 1e-7)$maximum
}

compute_reference <- function(reference) {
  specification <- reference[setdiff(names(reference), c("expect", "r_prints"))]
  data <- read_public_data(specification$data)
  if (!is.null(specification$where_positive)) data <- data[data[[specification$where_positive]] > 0, ]
  shape <- list()
  if (specification$family == "tweedie" && is.null(specification$power)) {
    shape$power <- estimate_power(specification, data)
  }
  model <- fit_glm(c(specification, shape), data)
  shape$theta <- model$theta
  expect <- c(shape, list(
    n_obs = nobs(model),
    rank = model$rank,
    deviance = deviance(model),
    null_deviance = model$null.deviance,
    pearson_chi2 = sum(residuals(model, "pearson")^2)
  ))
  if (!startsWith(specification$family, "quasi")) {
    likelihood <- compute_model_loglik(c(specification, shape), model)
    parameter_count <- model$rank + length(shape) + length(likelihood$dispersion_ml)
    expect <- c(expect, likelihood, list(
      n_params = parameter_count,
      aic = -2 * likelihood$loglik + 2 * parameter_count,
      bic = -2 * likelihood$loglik + log(nobs(model)) * parameter_count
    ))
  }
  prediction <- predict(model, se.fit = TRUE)
  row_values <- list(
    link = prediction$fit,
    link_std_error = prediction$se.fit,
    deviance_residual = residuals(model),
    leverage = hatvalues(model),
    cooks_distance = cooks.distance(model)
  )
  expect$first_rows <- lapply(row_values, function(values) unname(values[FIRST_ROWS]))
  table <- coef(summary(model))
  coefficients <- data.frame(
    name = rownames(table), estimate = table[, 1], std_error = table[, 2], p_value = table[, 4], row.names = NULL
  )
  # R has no Tweedie likelihood of its own.
  printed_aic <- if (specification$family == "tweedie") NA else AIC(model)
  c(specification, list(expect = expect, r_prints = list(aic = printed_aic, coefficients = coefficients)))
}

quit(status = !write_or_compare(lapply(read_json(PATH), compute_reference), PATH, TOLERANCE, KEY_TOLERANCES))
