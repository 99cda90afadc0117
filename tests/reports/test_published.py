import pytest

import harness
from reports.grid import Grid
from reports.merge import merge
from reports.published import TABLE1_SCORES, kept_table


def test_each_published_average_fits_its_cells():
    """The one cell that is lost, MNLI-m, must then lie near MNLI-mm: a mistyped digit would show."""
    whole = [cells for cells in TABLE1_SCORES.values() if None not in cells[1:]]
    assert len(whole) == 8
    assert all(abs(7 * average - sum(cells) - cells[0]) < 3 for _, *cells, average in whole)


def test_the_share_kept_is_of_each_sources_own_baseline(row, results):
    grid = Grid(merge({"run": results(row("baseline", 1, 60), row("pkd", 2, 57), row("mine", 2, 50))}))
    [group] = kept_table(grid).groups
    assert [[cell.text for cell in line] for line in group.rows] == [["PKD", "2x", "95.0% (2.00x)", "98.6% (2.00x)"]]


def test_published_figures_are_a_labelled_block_after_the_measured_ones(sweep):
    measured, both = (harness.report([sweep.config.out], published=published) for published in (False, True))
    assert both.startswith(measured)
    assert ("93.5 (1.00x)" in measured, "arXiv 2012.14682" in measured) == (False, False)
    assert all(text in both for text in ("93.5 (1.00x)", "arXiv 2012.14682", "test sets"))
    assert harness.report([], published=True) in both
    with pytest.raises(harness.InputError, match="CSV holds only"):
        harness.report([sweep.config.out], format="csv", published=True)
