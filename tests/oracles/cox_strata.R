# Freezes what survival returns with strata, on the cohort of cox.json.
# Run from the repository root: Rscript tests/oracles/cox_strata.R
suppressMessages({ library(survival); library(jsonlite) })
cohort <- read_json("tests/oracles/cox.json", simplifyVector = TRUE)
x <- cohort$x
y <- Surv(cohort$time, cohort$event)
# Unequal strata, one of them a single patient, who is never at risk beside another.
site <- c(3, rep(c(0, 1, 1, 2), length.out = nrow(x) - 1))

stratified <- function(ties) {
  fit <- coxph(y ~ x + strata(site), ties = ties, control = coxph.control(eps = 1e-11, iter.max = 100))
  list(weights = unname(coef(fit)), log_likelihood = fit$loglik[2], residuals = unname(residuals(fit)),
       baseline = as.list(basehaz(fit, centered = FALSE)), concordance = concordance(fit)$concordance)
}
write_json(list(
  versions = list(survival = format(packageVersion("survival"))),
  site = site, efron = stratified("efron"), breslow = stratified("breslow")
), "tests/oracles/cox_strata.json", digits = 10, auto_unbox = TRUE)
