# Freezes SNF and NEMO, written out from their equations, on a generated cohort.
# Run from the repository root: Rscript tests/oracles/network_fusion.R
# With STRATIFY_SHARED set, it first checks itself against the matrices of SNFtool 2.3.1 and NEMO.
affinity <- function(d, k) {
  near <- apply(d, 1, function(row) mean(sort(row)[2:(k + 1)]))
  dnorm(d, 0, 0.5 * (outer(near, near, "+") + d) / 3)
}

strongest <- function(w, k) {
  kept <- t(apply(w, 1, function(row) row * (rank(-row) <= k)))
  kept / rowSums(kept)
}

halve <- function(w) {
  diag(w) <- 0
  w <- w / (2 * rowSums(w))
  diag(w) <- 0.5
  (w + t(w)) / 2
}

mean_of <- function(matrices) Reduce(`+`, matrices) / length(matrices)
distances <- function(x) unname(as.matrix(dist(scale(x))))

snf <- function(omics) {
  states <- lapply(omics, function(x) halve(affinity(distances(x), 20)))
  local <- lapply(states, strongest, 20)
  for (step in 1:20) {
    states <- lapply(seq_along(omics), function(v) halve(local[[v]] %*% mean_of(states[-v]) %*% t(local[[v]])))
  }
  halve(mean_of(states))
}

nemo <- function(omics) {
  k <- round(nrow(omics[[1]]) / 6)
  mean_of(lapply(omics, function(x) {
    relative <- strongest(affinity(distances(x)^2, k), k)
    relative + t(relative)
  }))
}

shared <- Sys.getenv("STRATIFY_SHARED")
if (nzchar(shared)) {
  read <- function(...) as.matrix(read.delim(file.path(shared, ...), row.names = 1))
  acc <- lapply(c("mrna", "mirna", "methylation"), function(name) {
    x <- t(read("cohorts", "acc", paste0(name, ".tsv.gz")))
    x <- x[, apply(x, 2, sd) > 1e-12]
    if (name == "methylation") x else log2(x + 1)
  })
  stopifnot(
    max(abs(snf(acc) - read("reference", "acc_snf_fused.tsv"))) < 1e-8,
    max(abs(nemo(acc) - read("reference", "acc_nemo_fused.tsv"))) < 1e-8
  )
}

set.seed(1)
groups <- rep(1:3, 12)
omics <- lapply(c(6, 8, 5), function(p) round(matrix(rnorm(3 * p), 3)[groups, ] + matrix(rnorm(36 * p), 36), 2))
jsonlite::write_json(
  list(omics = omics, snf = snf(omics), nemo = nemo(omics)),
  "tests/oracles/network_fusion.json",
  digits = I(8)
)
