# Learn known subtypes from the omics. method.column names them, and method.panel=N limits the features.
name: classifier
_target_: stratify.SubtypeClassifier
