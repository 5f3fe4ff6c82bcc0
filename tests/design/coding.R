# Writes coding.json, R's own model matrices for test_coding.py. Run it in this directory: Rscript coding.R
library(splines)
set.seed(1)
rows <- function(n, low, high) data.frame(
  a = sample(c("p", "Q", "r"), n, TRUE), b = sample(c("u", "v"), n, TRUE), f = sample(c(TRUE, FALSE), n, TRUE),
  x = round(runif(n, low, high), 2), z = round(rnorm(n), 2), tied = pmax(0, round(runif(n, -5, 9))))
old <- rows(60, 1, 9)
new <- rows(4, -2, 13)
old$a <- factor(old$a, c("p", "Q", "r"))
formulas <- c(
  "a*b", "a*b - 1", "a/b", "a + b:a", "a:b", "x:a", "a:x + b - 1", "x + a + b + 0", "x*a - a", "(a + b + x)^2",
  "a*b*x - a:b:x", "(a + b)/x", "a/(b + x)", "x*z + f", "f:x + z", "a*b*f - f", "x:z:a + x:z", "-1 + x + 1",
  "b + a:b:x", "I(x^2) + log(x + 3):b", "I(x > 4)*a", "I(-x^2/2) + I(2^-z)", "poly(x, 3)", "poly(x, 2, raw = TRUE)",
  "poly(x, 2):b", "poly(x, 2)*poly(z, 2)", "bs(x, df = 6)", "bs(x)", "bs(x, degree = 1, knots = c(3, 6))",
  "bs(x, df = 4, degree = 2)", "ns(x, df = 1)", "ns(x, df = 4)", "ns(x, knots = c(4, 5))", "ns(x, df = 2)*b",
  "ns(x, df = 3, Boundary.knots = c(2, 8))", "ns(tied, df = 4)", "bs(tied, df = 6)")
list_of <- function(x) paste0("[", paste(x, collapse = ","), "]")
values <- function(x) list_of(if (is.numeric(x)) signif(x, 12) else if (is.logical(x)) tolower(x) else dQuote(x, FALSE))
frame <- function(d) paste0("{", paste0('"', names(d), '":', sapply(d, values), collapse = ","), "}")
cases <- sapply(formulas, function(right) {
  fitted <- model.frame(as.formula(paste("~", right)), old)
  kept <- terms(fitted)
  fresh <- suppressWarnings(model.frame(kept, new, xlev = .getXlevels(kept, fitted)))
  x <- model.matrix(kept, fresh)
  sprintf('"%s":{"terms":%s,"names":%s,"rows":%s}', right, values(labels(kept)), values(colnames(x)), list_of(apply(x, 1, values)))
})
writeLines(sprintf('{"old":%s,\n"new":%s,\n"cases":{\n%s}}', frame(old), frame(new), paste(cases, collapse = ",\n")), "coding.json")
