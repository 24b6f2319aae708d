# Freezes what survival returns for the statistics of the risk report. Times are whole years, so that events
# tie with each other, with censorings and with the times of evaluation.
# Run from the repository root: Rscript tests/oracles/risk_statistics.R
suppressMessages({ library(survival); library(jsonlite) })
set.seed(2)
n <- 240
d <- data.frame(score = round(rnorm(n), 1), age = round(rnorm(n, 60, 10)), male = rbinom(n, 1, 0.4),
                stratum = rep(1:2, c(150, 90)))
death <- ceiling(rweibull(n, 1 + d$male, 4 * d$stratum * exp(-0.6 * d$score - 0.02 * (d$age - 60))))
censoring <- ceiling(runif(n, 0, 14 - 3 * d$stratum))
d$time <- pmin(death, censoring)
d$event <- as.integer(death <= censoring)
d$group <- findInterval(d$score, c(-0.45, 0.45))
times <- c(1, 2.5, 5)
thresholds <- c(0.1, 0.3, 0.6)
predicted <- round(exp(-outer(exp(0.7 * d$score), times / 6)), 6)
died <- outer(d$time, times, "<=") & d$event == 1

statistics <- function(block) {
  fit <- coxph(Surv(time, event) ~ score + age + male + strata(block), d, control = coxph.control(eps = 1e-11))
  groups <- coxph(Surv(time, event) ~ factor(group) + strata(block), d)
  ranked <- concordance(Surv(time, event) ~ score + strata(block), d, reverse = TRUE)
  weights <- rttright(Surv(time, event) ~ block, d, times = times)
  credit <- (sign(outer(d$score, d$score, "-")) + 1) / 2
  auc <- function(j) {
    pairs <- outer(weights[, j] * died[, j], weights[, j] * !died[, j]) * outer(block, block, "==")
    sum(pairs * credit) / sum(pairs)
  }
  benefit <- function(p) colMeans(weights * (1 - predicted >= p) * ifelse(died, 1, -p / (1 - p)))
  list(ratios = unname(summary(fit)$conf.int[, -2]), p = unname(summary(fit)$coefficients[, 5]),
       group_ratios = unname(summary(groups)$conf.int[, -2]), zph = unname(cox.zph(fit)$table),
       logrank = survdiff(Surv(time, event) ~ group + strata(block), d)$chisq, c_index = ranked$concordance,
       weights = unname(weights), brier = unname(colMeans(weights * (1 - died - predicted)^2)),
       auc = sapply(seq_along(times), auc), net_benefit = unname(sapply(thresholds, benefit)))
}

write_json(list(
  version = format(packageVersion("survival")), data = as.list(d), times = times, thresholds = thresholds,
  predicted = predicted, pooled = statistics(rep(1, n)), stratified = statistics(d$stratum)
), "tests/oracles/risk_statistics.json", digits = 10, auto_unbox = TRUE)
