# k-means on the omics side by side.
name: kmeans
_target_: stratify.ConcatenatedKMeans
