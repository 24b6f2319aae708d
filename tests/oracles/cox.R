# Freezes what survival and glmnet return on a small cohort with many ties.
# Run from the repository root: Rscript tests/oracles/cox.R
suppressMessages({ library(survival); library(glmnet); library(jsonlite) })
set.seed(1)
n <- 90; p <- 8
x <- round(matrix(rnorm(n * p), n) + 0.7 * rnorm(n), 3)
time <- ceiling(8 * rexp(n, exp(x[, 1] - 0.7 * x[, 2] + 0.4 * x[, 5])))
censoring <- ceiling(20 * runif(n))
event <- as.integer(time <= censoring)
time <- pmin(time, censoring)
y <- Surv(time, event)
folds <- sample(rep(1:5, length.out = n))

unpenalised <- function(ties) {
  fit <- coxph(y ~ x, ties = ties, control = coxph.control(eps = 1e-11, iter.max = 100))
  list(weights = unname(coef(fit)), log_likelihood = fit$loglik[2])
}
# glmnet rescales penalty factors to mean 1, so these already have it.
factors <- c(0, 0, 1, 1, 1, 1, 2, 2)
glmnet.control(fdev = 0, devmax = 1)
path <- function(alpha, factors) {
  fit <- glmnet(x, y, family = "cox", alpha = alpha, standardize = FALSE, penalty.factor = factors,
                nlambda = 30, lambda.min.ratio = 1e-3, thresh = 1e-14)
  list(l1_ratio = alpha, factors = factors, penalties = fit$lambda, weights = t(as.matrix(fit$beta)))
}
paths <- list(elastic_net = path(0.5, rep(1, p)), lasso = path(1, rep(1, p)), factors = path(0.5, factors))
validated <- cv.glmnet(x, y, family = "cox", alpha = 0.5, standardize = FALSE, foldid = folds,
                       lambda = paths$elastic_net$penalties, thresh = 1e-14)
breslow <- coxph(y ~ x, ties = "breslow")
baseline <- basehaz(breslow, centered = FALSE)

write_json(list(
  versions = list(survival = format(packageVersion("survival")), glmnet = format(packageVersion("glmnet"))),
  x = x, time = time, event = event, folds = folds,
  efron = unpenalised("efron"), breslow = unpenalised("breslow"), paths = paths,
  validated = list(penalty = validated$lambda.min, deviance = validated$cvm),
  baseline = list(time = baseline$time, hazard = baseline$hazard),
  concordance = list(index = concordance(breslow)$concordance, error = sqrt(concordance(breslow)$var))
), "tests/oracles/cox.json", digits = 10, auto_unbox = TRUE)
