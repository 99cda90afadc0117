import pytest

import harness
from harness import Method, Predictor


@pytest.fixture
def run(configure, register, tmp_path):
    def run(collapses, **settings):
        """The row of a method whose first so many attempts give one answer, and the seed of each attempt."""
        seeds = []

        @register
        class Unlucky(Method):
            name, title, version = "unlucky", "Unlucky", 1

            def train(self, context):
                seeds.append(context.seed)
                model = context.pretrained()
                context.fit(model, self)
                if len(seeds) <= collapses:
                    model.head.linear.bias.data[0] = 99
                return Predictor([model])

        config = configure(methods=["unlucky"], speedups=[2], cache_dir=tmp_path, **{"max_train": 640} | settings)
        return harness.run(config).rows[-1], seeds, harness.report([config.run_folder])

    return run


@pytest.mark.parametrize(("collapses", "attempts", "collapsed"), [(0, 1, False), (1, 2, False), (9, 2, True)])
def test_a_collapsed_training_is_retried_once_and_the_table_says_so(run, models, collapses, attempts, collapsed):
    row, seeds, table = run(collapses, backbone=models.small)
    assert (len(set(seeds)), row.collapsed) == (attempts, collapsed)
    assert ("unlucky collapsed on the holdout" in " ".join(table.split())) == (attempts == 2)
