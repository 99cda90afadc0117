import harness


def test_a_depth_without_a_model_is_cut_from_the_next_deeper_and_says_so(sweep, configure):
    _, *rows = harness.run(configure(methods=["bert-small"], options={"bert-small": {"cuts": True}}, max_eval=8)).rows
    assert [(row.mean_layers, "first layers of the 6-layer" in row.note) for row in rows] == [
        (6, False),
        (4, True),
    ]


def test_a_depth_beyond_every_model_is_declined(configure, models):
    options = {"bert-small": {"cuts": True, "depth": 8, "checkpoints": {"2": models.small, "4": models.four}}}
    _, row = harness.run(configure(methods=["bert-small"], speedups=[2], options=options)).rows
    assert (row.status, row.note) == ("declined", "")
