# @package _global_
# Agreement with the published subtypes of 27 cohorts, as in docs/benchmarks.md. data.path holds their folders.
defaults:
  - override /task: benchmark
  - override /data: folder

methods: [auto, icluf, learned, nemo, snf]
k: [all_labels, auto]
cohorts:
  - benchmark/aml_ncri
  - benchmark/aml_sg_external
  - benchmark/cptac_brca
  - benchmark/gdsc
  - benchmark/medulloblastoma_kool
  - benchmark/metabric
  - benchmark/rosmap
  - benchmark/snareseq
  - benchmark/stomach_acrg
  - benchmark/tcga_blca
  - benchmark/tcga_brca
  - benchmark/tcga_gbmlgg
  - benchmark/tcga_kirc
  - benchmark/tcga_kirp
  - benchmark/tcga_luad
  - benchmark/tcga_ov
  - benchmark/tcga_prad
  - benchmark/tcga_skcm
  - benchmark/tcga_stad
  - benchmark/tcga_thca
  - cohorts/acc
  - cohorts/brca_jive
  - cohorts/esca
  - cohorts/kidney
  - cohorts/sarc
  - cohorts/thym
  - cohorts/uvm
out: results/known_subtypes
