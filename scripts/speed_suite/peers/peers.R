# `Rscript peers.R TASK FOLDER BUDGET` times psych, glmnet or survival, and prints JSON.
# Each task returns the call to time and the call that warms up.
arguments <- commandArgs(trailingOnly = TRUE)

# Doubles: the number of dimensions, the shape, then the values.
read_array <- function(name) {
  path <- file.path(arguments[2], name)
  values <- readBin(path, "double", file.size(path) / 8)
  header <- seq_len(values[1] + 1)
  if (values[1] < 2) values[-header] else array(values[-header], values[header][-1])
}

outcome <- function() survival::Surv(read_array("time"), read_array("event"))

minres <- function() {
  correlations <- read_array("correlations")
  counts <- read_array("counts")
  fit <- function(i, rows = TRUE) {
    psych::fa(correlations[i, rows, rows], counts[i], fm = "minres", rotate = "varimax")
  }
  list(function() lapply(seq_along(counts), fit), function() fit(1, 1:30))
}

cox_paths <- function() {
  x <- read_array("x")
  penalties <- read_array("penalties")
  folds <- read_array("folds") + 1
  y <- outcome()
  fit <- function(i) {
    glmnet::cv.glmnet(x[i, , ], y, family = "cox", alpha = 0.5, lambda = penalties[i, ], foldid = folds,
                      standardize = FALSE)
  }
  list(function() lapply(seq_len(nrow(x)), fit), function() fit(1))
}

cox_fit <- function() {
  x <- read_array("x")
  y <- outcome()
  fit <- function(x) glmnet::cv.glmnet(x, y, family = "cox", alpha = 0.5, nfolds = 5)
  list(function() fit(x), function() fit(x[, 1:5]))
}

logrank <- function() {
  y <- outcome()
  groups <- read_array("groups")
  run <- function() apply(groups, 1, function(group) survival::survdiff(y ~ group)$chisq)
  list(run, run)
}

# The rule of timing.py.
median_time <- function(run, budget) {
  times <- c()
  while (!length(times) || (sum(times) < budget && (length(times) < 5 || sum(times) < 0.2))) {
    start <- Sys.time()
    run()
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  }
  c(median(times), length(times))
}

package <- c(minres = "psych", cox_paths = "glmnet", cox_fit = "glmnet", logrank = "survival")[[arguments[1]]]
if (requireNamespace(package, quietly = TRUE)) {
  set.seed(0)
  calls <- get(arguments[1])()
  calls[[2]]()
  timing <- median_time(calls[[1]], as.numeric(arguments[3]))
  version <- sprintf("%s %s on R %s", package, packageVersion(package), getRversion())
  cat(sprintf('\n{"seconds": %g, "repeats": %d, "version": "%s"}\n', timing[1], timing[2], version))
} else {
  cat(sprintf('{"missing": "%s"}\n', package))
}
