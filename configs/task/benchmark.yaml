# @package _global_
# Compare methods over cohorts, values of K and seeds.
task: benchmark
methods: [auto, icluf, scfa, snf, nemo, kmeans] # an entry with options: {method: icluf, name: NAME, OPTION: VALUE}
cohorts: null # folders inside data.path, or cohorts of data=tcga; all by default
k: [labels, auto, 2, 3, 4, 5] # labels: the number of known labels, at most 5; all_labels has no limit
seed: [0]
each_omic: false # also run on each omic alone
splits: 5 # half splits for risk methods
split_files: null # fixed splits instead of random ones, such as DIR/{cohort}_splits.tsv
label_files: null # other tools' labels, such as DIR/{cohort}_labels.tsv
label_names: null # the name to show for each of those tools
out: results/benchmark
