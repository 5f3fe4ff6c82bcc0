# Recomputes procedures.json: term tests, robust errors, stepwise searches, classification, penalties and
# smooths. references.R has the usage. The search in both directions takes several minutes.
source("tests/reference/references.R")

PATH <- "tests/reference/procedures.json"
TOLERANCE <- 1e-6

fit_glm <- function(formula_text, data_name, family) {
  formula <- parse_formula(formula_text)
  environment(formula)$model_data <- read_public_data(data_name)
  # step() and confint() evaluate the call again, so it must not refer to this function's variables.
  eval(bquote(glm(.(formula), .(family), model_data, control = GLM_CONTROL)), environment(formula))
}

# Returns the rows of an anova table as lists, without their empty cells.
convert_table <- function(table) {
  lapply(rownames(table), function(term) {
    c(list(term = term), Filter(Negate(is.na), as.list(table[term, ])))
  })
}

compute_poisson <- function(case) {
  model <- fit_glm(case$formula, case$data, "poisson")
  get_std_error <- function(covariance) sqrt(covariance["veh_value", "veh_value"])
  list(
    anova = convert_table(anova(model, test = "Chisq")),
    drop1 = convert_table(drop1(model, test = "LRT")),
    veh_value = list(
      estimate = coef(model)[["veh_value"]],
      std_error = get_std_error(vcov(model)),
      hc0 = get_std_error(sandwich::vcovHC(model, "HC0")),
      hc3 = get_std_error(sandwich::vcovHC(model, "HC3")),
      clustered_by_area = get_std_error(sandwich::vcovCL(model, model$data$area, type = "HC0")),
      profile_interval = unname(suppressMessages(confint(model, "veh_value")))
    )
  )
}

compute_quasipoisson <- function(case) {
  model <- fit_glm(case$formula, case$data, "quasipoisson")
  list(dispersion = summary(model)$dispersion, anova_f = convert_table(anova(model, test = "F")))
}

compute_stepwise <- function(case, direction, criterion) {
  start <- fit_glm(case$start, case$data, "poisson")
  arguments <- list(start, direction = direction, k = if (criterion == "bic") log(nobs(start)) else 2, trace = 0)
  if (!is.null(case$upper)) arguments$scope <- list(upper = as.formula(paste("~", case$upper)))
  model <- do.call(step, arguments, envir = environment(formula(start)))
  list(
    moves = as.character(model$anova$Step[-1]),
    aic_path = model$anova$AIC,
    final_terms = labels(terms(model)),
    final_aic = AIC(model)
  )
}

# The AUC's variance is that of DeLong, DeLong and Clarke-Pearson (1988), computed from midranks.
compute_classification <- function(case) {
  model <- fit_glm(case$formula, case$data, "binomial")
  score <- fitted(model)
  is_event <- model$y == 1
  event_placements <- (rank(score)[is_event] - rank(score[is_event])) / sum(!is_event)
  non_event_placements <- (rank(score)[!is_event] - rank(score[!is_event])) / sum(is_event)
  auc <- mean(event_placements)
  std_error <- sqrt(var(event_placements) / sum(is_event) + var(non_event_placements) / sum(!is_event))
  is_flagged <- score >= case$cutoff
  list(
    auc = auc,
    auc_delong_95 = auc + qnorm(c(0.025, 0.975)) * std_error,
    tp = sum(is_flagged & is_event),
    fp = sum(is_flagged & !is_event),
    fn = sum(!is_flagged & is_event),
    tn = sum(!is_flagged & !is_event)
  )
}

compute_penalised <- function(case) {
  frame <- model.frame(parse_formula(case$formula), read_public_data(case$data))
  list(fits = lapply(case$fits, function(fit) {
    model <- glmnet::glmnet(
      model.matrix(terms(frame), frame)[, -1], model.response(frame), "poisson",
      offset = model.offset(frame), alpha = fit$l1_ratio, lambda = fit$strength, thresh = 1e-20
    )
    fit$coefficients <- as.list(coef(model)[, 1])
    fit
  }))
}

compute_smooth <- function(case) {
  model <- mgcv::bam(parse_formula(case$formula), poisson, read_public_data(case$data), method = "fREML")
  predictions <- lapply(case$predictions, function(row) {
    row$rate <- predict(model, as.data.frame(row), type = "response")[[1]]
    row
  })
  list(edf_total = sum(model$edf), deviance = deviance(model), predictions = predictions)
}

procedures <- list(
  poisson = compute_poisson,
  quasipoisson = compute_quasipoisson,
  step_backward_aic = function(case) compute_stepwise(case, "backward", "aic"),
  step_backward_bic = function(case) compute_stepwise(case, "backward", "bic"),
  step_both_aic = function(case) compute_stepwise(case, "both", "aic"),
  classification = compute_classification,
  penalised = compute_penalised,
  smooth = compute_smooth
)
references <- read_json(PATH)
for (name in names(references)) {
  message(name)
  results <- procedures[[name]](references[[name]])
  references[[name]][names(results)] <- results
}
quit(status = !write_or_compare(references, PATH, TOLERANCE))
