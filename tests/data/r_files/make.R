# Writes the files beside it: Rscript make.R
mrna <- matrix(c(1:4, NA, 6L), 3, dimnames = list(c("TP53", "EGFR", "KRAS"), c("S1", "S2")))
protein <- as.data.frame(t(mrna) * 1.0)
clinical <- data.frame(
  patient = c("S1", "S2"), time = c(5, 7.5), event = c(TRUE, FALSE), sex = factor(c("female", "male"))
)
tibble <- data.frame(gene = rownames(mrna), mrna, row.names = NULL)
class(tibble) <- c("tbl_df", "tbl", "data.frame")
seed <- 1
saveRDS(mrna, "matrix.rds")
saveRDS(protein, "frame.rds", compress = "xz")
saveRDS(tibble, "tibble.rds")
saveRDS(clinical, "clinical.rds")
saveRDS(1:3, "vector.rds")
save(mrna, protein, clinical, seed, file = "workspace.rda")
