import harness


def test_a_depth_without_a_model_is_cut_from_the_next_deeper_and_says_so(sweep):
    rows = {row.target: row for row in sweep.results.rows if row.method == "bert-small"}
    assert [(row.mean_layers, "first layers of the 6-layer" in row.note) for row in rows.values()] == [
        (6, False),
        (4, True),
    ]


def test_a_depth_beyond_every_model_is_declined(configure, models):
    options = {"bert-small": {"depth": 8, "checkpoints": {"2": models.small, "4": models.four}}}
    _, row = harness.run(configure(methods=["bert-small"], speedups=[2], options=options)).rows
    assert (row.status, row.note) == ("declined", "")
