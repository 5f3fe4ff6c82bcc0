# Does one job on rows.csv, and writes the seconds taken and the fitted means to result.bin.
arguments <- commandArgs(trailingOnly = TRUE)
job <- arguments[1]
rows <- read.csv("rows.csv")
for (name in arguments[-(1:3)]) rows[[name]] <- factor(rows[[name]])
rows$log_exposure <- log(rows[[arguments[3]]])
terms <- gsub("s\\((\\w+)\\)", "s(\\1, bs = 'cr', k = 10)", arguments[2])
formula <- as.formula(paste(terms, "+ offset(log_exposure)"))
if (job != "step") loadNamespace(c(lasso_cv = "glmnet", smooth = "mgcv")[job])

start_time <- Sys.time()
if (job == "step") {
  model <- step(glm(formula, poisson, rows), direction = "backward", trace = 0)
} else if (job == "smooth") {
  model <- mgcv::bam(formula, poisson, rows, discrete = TRUE, nthreads = parallel::detectCores())
} else {
  x <- Matrix::sparse.model.matrix(formula, rows)[, -1]
  model <- glmnet::cv.glmnet(
    x, rows[[1]], offset = rows$log_exposure, family = "poisson", nlambda = 50, nfolds = 5
  )
}
seconds <- as.numeric(Sys.time() - start_time, units = "secs")

means <- if (job == "lasso_cv") {
  predict(model, x, newoffset = rows$log_exposure, s = "lambda.min", type = "response")
} else {
  fitted(model)
}
writeBin(c(seconds, as.numeric(means)), "result.bin")
