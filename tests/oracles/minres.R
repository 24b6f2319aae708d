# Freezes psych::fa on generated correlations. Run from the repository root: Rscript tests/oracles/minres.R
set.seed(1)

make_case <- function(n, k, n_features, strongest) {
  loadings <- matrix(rnorm(n * k), n) %*% diag(seq(1, 0.5, length.out = k), k)
  communality <- c(strongest, runif(n - 1, 0.4, 0.85))
  loadings <- loadings * sqrt(communality / rowSums(loadings^2))
  noise <- matrix(rnorm(n * n_features), n) * sqrt(1 - communality)
  correlation <- round(cor(t(loadings %*% matrix(rnorm(k * n_features), k) + noise)), 4)
  fit <- psych::fa(correlation, nfactors = k, fm = "minres", rotate = "varimax")
  list(n_factors = k, correlation = correlation, loadings = unname(unclass(fit$loadings)))
}

cases <- list(
  make_case(12, 2, 300, 0.8),
  make_case(30, 5, 500, 0.9),
  make_case(40, 7, 2000, 0.9),
  make_case(50, 10, 1000, 0.95)
)
jsonlite::write_json(
  list(psych = as.character(packageVersion("psych")), cases = cases),
  "tests/oracles/minres.json", digits = 8, auto_unbox = TRUE
)
