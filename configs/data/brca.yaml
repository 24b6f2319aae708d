# TCGA breast cancer, 769 patients with PAM50 labels. Downloaded once.
name: brca
_target_: stratify.data.datasets.load_brca
