# Writes subtype_statistics.json. Run from this folder: Rscript subtype_statistics.R
library(survival)
set.seed(1)
n <- 120
group <- sample(rep(1:4, c(55, 40, 22, 3)))
age <- round(rnorm(n, 60, 10) + 2 * group)
death <- ceiling(rexp(n, 0.03 * exp(0.35 * group + 0.02 * (age - 60))))  # whole numbers, so many ties
censoring <- ceiling(runif(n, 0, 45))
d <- data.frame(
  time = pmin(death, censoring), event = as.integer(death <= censoring), group, age,
  burden = round(rexp(n)^2 * group, 1),
  sex = sample(c("f", "m"), n, TRUE),
  site = sample(c("lung", "liver", "bone"), n, TRUE),
  stage = pmin(4, rpois(n, group / 2) + 1)
)

logrank <- function(rows) survdiff(Surv(time, event) ~ group, d[rows, ])
overall <- logrank(TRUE)
pairs <- combn(4, 2, function(pair) logrank(d$group %in% pair)$chisq)
shuffled <- replicate(20000, survdiff(Surv(d$time, d$event) ~ sample(d$sex))$chisq)
by_sex <- survdiff(Surv(time, event) ~ sex, d)
ratios <- function(formula) {
  fit <- summary(coxph(formula, d))
  unname(cbind(fit$conf.int[1:3, c(1, 3, 4)], fit$coefficients[1:3, 5]))
}
curves <- survfit(Surv(time, event) ~ group, d, conf.type = "log-log")
large <- d[d$group < 4, ]
two <- d[d$group < 3, ]
p <- c(0.001, 0.04, 0.03, 0.5, 0.012)

jsonlite::write_json(list(
  data = as.list(d),
  logrank = list(statistic = overall$chisq, p = pchisq(overall$chisq, 3, lower.tail = FALSE), expected = overall$exp),
  pairs = pairs,
  permutation_p_by_sex = mean(shuffled >= by_sex$chisq),
  unadjusted = ratios(Surv(time, event) ~ factor(group)),
  adjusted = ratios(Surv(time, event) ~ factor(group) + age + sex + stage),
  medians = unname(summary(curves)$table[, 7:9]),
  anova = with(oneway.test(age ~ group, d, var.equal = TRUE), c(statistic, p.value)),
  kruskal_burden = with(kruskal.test(burden ~ group, d), c(statistic, p.value)),
  kruskal_stage = with(kruskal.test(stage ~ group, d), c(statistic, p.value)),
  chi_squared = with(chisq.test(large$site, large$group), c(statistic, p.value)),
  fisher_two_by_two = fisher.test(two$sex, two$group)$p.value,
  fisher = fisher.test(d$site, d$group)$p.value,
  adjustment = list(p = p, adjusted = p.adjust(p, "BH"))
), "subtype_statistics.json", digits = 12, auto_unbox = TRUE, na = "null")
