from pathlib import Path

QUICK = ("method=learned", "method.max_epochs=1", "method.n_iterations=1")


def test_heads_are_trained_reported_out_of_fold_applied_and_fine_tuned(cli, cohort, no_figures):
    train = cohort.select(cohort.patients[:60])
    cli.write_cohort(train.with_clinical(train.clinical.assign(label=train.clinical["label"][:40])), "train")
    cli.write_cohort(cohort.select(cohort.patients[60:]), "new")
    encoder = ("method.encoder._target_=torch.nn.LazyLinear", "method.encoder.out_features=8")
    heads = ("method.objective=[labels,survival]", "method.heads=[age]", "method.optimizer=AdamW")
    cli(*QUICK, *heads, "data.path=train", "out=fit", *cli.quick)
    metrics = cli.metrics("fit")
    assert metrics["score"] == metrics["balanced_accuracy"] > 0.8 and metrics["held_out_loss"] > 0
    assert metrics["heads"]["label"]["patients"] == 40 and "c_index" in metrics
    assert set(cli.table("fit/subtypes.tsv")["subtype"]) == set(cohort.clinical["label"])
    assert "whom it had not seen" in Path("fit/report.html").read_text(encoding="utf-8")

    cli("task=predict", "model=fit/model", "data.path=new", "out=applied", *cli.quick)
    assert {"subtype", "risk", "predicted_age"} < set(cli.table("applied/subtypes.tsv"))
    assert cli.metrics("applied")["heads"]["label"]["patients"] == 30

    tuning = ("method.objective=labels", "method.start_from=fit/model", "method.freeze=[preparation]")
    cli(*QUICK, *tuning, "data.path=new", "out=tuned", *cli.quick)
    assert cli.metrics("tuned")["balanced_accuracy"] > 0.8
    assert "no score would be held out" in cli.error(*QUICK, *tuning, "data.path=train")
    assert "its own encoder" in cli.error(*QUICK, *tuning, *encoder, "data.path=new")
