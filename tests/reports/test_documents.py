"""LaTeX in pdflatex, the page in Chromium, and the figures."""

import csv
import io
import re
import shutil
import subprocess
import tomllib

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import harness
from reports.figures import mean_curve, pareto_front, run_figures
from reports.grid import PAPER_COLUMNS
from reports.merge import merge
from reports.records import TABLE1, Curve
from reports.render import render

NAMES = ["=a_b & 5% #1 | <b>x</b> $y$", r"[1]\def ~^{ *"]


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"no {program}")


@pytest.fixture
def awkward(row, results):
    rows = [row(method, 2, 80, title=name, note=name) for method, name in zip(("pabee", "x"), NAMES, strict=True)]
    return merge({"run": results(row("baseline", 1, 90), *rows, row("pkd", 2, None, reason=f"{NAMES[0]}\n\n</table>"))})


@pytest.fixture
def whole(row, results):
    """All of the paper's columns and methods, with two seeds."""
    lines = [("baseline", 1), *((method, target) for method in TABLE1[1:] for target in (2, 3))]
    return merge(
        {"run": results(*(row(*line, 80 + s, *c, seed=s) for line in lines for c in PAPER_COLUMNS for s in (0, 1)))}
    )


@pytest.fixture(params=["", "twocolumn"])
def compiled(request, tmp_path):
    def text_of(latex):
        (tmp_path / "table.tex").write_text(latex, "utf-8")
        (tmp_path / "paper.tex").write_text(
            rf"\documentclass[{request.param}]{{article}}\usepackage{{booktabs,graphicx}}"
            r"\begin{document}Text.\input{table}\end{document}"
        )
        done = subprocess.run(
            ["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout
        assert re.findall(r"Overfull.*|Float too large.*|Missing character.*", done.stdout) == []
        return subprocess.run(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, capture_output=True, text=True).stdout

    return text_of


@needs("pdflatex")
@needs("pdftotext")
class TestLatex:
    def test_a_real_run_fits(self, sweep, compiled):
        assert "CascadeBERT" in compiled((sweep.config.out / "table.tex").read_text("utf-8"))

    def test_the_published_block_fits(self, sweep, compiled):
        assert "Published, not measured" in compiled(harness.report([sweep.config.out], format="latex", published=True))

    def test_all_of_glue_fits_and_loses_no_line(self, whole, compiled):
        assert compiled(render(whole, "latex")).count("THESEUS") == 2 + 2 * 2 * len(PAPER_COLUMNS)

    def test_names_stay_text(self, awkward, compiled):
        text = compiled(render(awkward, "latex"))
        assert "b & 5% #1 | <b>x</b> $y$" in text  # the default font draws an underscore as a rule
        assert r"[1]\def" in text


def test_names_stay_text_in_markdown_and_csv(awkward):
    assert r"| =a\_b \& 5% \#1 \| \<b\>x\</b\> \$y\$" in render(awkward, "markdown")
    assert [line["title"] for line in csv.DictReader(io.StringIO(render(awkward, "csv")))][1:3] == [
        "'" + NAMES[0],
        NAMES[1],
    ]


@pytest.fixture
def browse(tmp_path):
    """Opens a page from a folder that holds nothing else, with the network off. It must ask for nothing."""
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, asked = browser.new_context(offline=True, viewport={"width": 400, "height": 800}).new_page(), []
        page.on("request", lambda request: asked.append(request.url))

        def opened(text):
            (file := tmp_path / "report.html").write_text(text, "utf-8")
            page.goto(file.as_uri())
            assert [url for url in asked if not url.startswith("data:")] == [file.as_uri()]
            assert page.evaluate("document.documentElement.scrollWidth") <= 400
            return page

        yield opened


@pytest.fixture(scope="module")
def drawn(configure):
    """The folder of a run with figures."""
    harness.run(config := configure(methods=["bert-nl", "deebert"], timing=True, figures=True))
    return config.out


@needs("chromium")
def test_the_page_works_offline_and_its_settings_reproduce_the_run(drawn, browse):
    page = browse((drawn / "report.html").read_text("utf-8"))
    assert page.locator("table").count() == 3
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
    assert page.locator(".command").inner_text().endswith("--task demo --config settings.toml")
    shown = tomllib.loads(page.locator(".settings").inner_text())
    assert shown == tomllib.loads((drawn / "settings.toml").read_text("utf-8"))
    assert shown["max_train"] == 256


@needs("chromium")
def test_names_stay_text_in_the_page(awkward, browse):
    page = browse(render(awkward, "html"))
    assert set(NAMES) <= set(page.locator("td").all_inner_texts())
    assert page.locator("td.best").first.evaluate("cell => getComputedStyle(cell).fontWeight") == "700"
    assert (page.locator("b").count(), page.locator("table").count()) == (0, 3)


def test_a_run_has_every_figure_in_three_formats_one_column_wide_and_without_colour(drawn):
    folder, kinds = drawn / "figures", ("layers", "flops", "latency", "throughput", "clock", "exits")
    assert {file.name for file in folder.iterdir()} == {
        f"demo_dev_{k}.{form}" for k in kinds for form in ("svg", "pdf", "png")
    }
    for file in folder.glob("*.png"):
        pixels = imread(file)[..., :3]
        assert (pixels.shape[1], np.ptp(pixels, axis=-1).max(), pixels.min()) == (990, 0, 0)


def test_an_untimed_run_has_no_figure_of_the_clock(row, results):
    untimed = results(row("deebert", 2, 80, speedup_latency=None, speedup_throughput=None))
    assert [p.name for p in run_figures(merge({"run": untimed}))] == [
        "rte_dev_layers",
        "rte_dev_flops",
        "rte_dev_exits",
    ]


def test_the_pareto_front_drops_what_another_point_equals_or_beats():
    assert pareto_front([(1, 90), (2, 80), (2, 85), (2.5, 70), (3, 70), (1.5, 90)]) == [(1.5, 90), (2, 85), (3, 70)]


def test_curves_are_averaged_where_every_seed_reaches():
    known = {"task": "rte", "split": "dev", "method": "x", "seed": 0, "knob": [0, 1], "speedup_layers": [1, 2]}
    known["collapsed"] = [False, False]
    curves = [
        Curve(score=[90, 60], speedup_flops=[1, 4], **known),
        Curve(score=[80, 60], speedup_flops=[1, 2], **known),
    ]
    assert mean_curve(curves, "flops") == [(1, 85), (2, 65)]


def test_a_dynamic_methods_curve_runs_from_its_last_stage_to_its_first(sweep):
    curves, baseline = {curve.method: curve for curve in sweep.results.curves}, sweep.results.rows[0]
    assert list(curves) == ["deebert", "pabee", "cascadebert"]
    assert (curves["deebert"].speedup_layers[0], curves["deebert"].speedup_layers[-1]) == (1, 12)
    assert curves["deebert"].score[0] == curves["cascadebert"].score[0] == baseline.score
    assert (curves["pabee"].knob, curves["pabee"].mixed_between) == (list(range(11, 0, -1)), True)
    pabee = next(row for row in sweep.results.rows if row.method == "pabee")
    above = curves["pabee"].knob.index(int(pabee.knob) + 1)
    assert curves["pabee"].speedup_layers[above] <= pabee.speedup_layers <= curves["pabee"].speedup_layers[above + 1]


def test_a_figures_notes_say_whose_they_are(row, results):
    rows = [row(name, 2, 80, title=name.upper(), note=f"Of {name}.") for name in ("pabee", "pkd")]
    figure = Figure()
    run_figures(merge({"run": results(row("baseline", 1, 90), *rows)}))[0].draw(figure.add_subplot())
    assert set(figure.legends[0].get_title().get_text().splitlines()) == {"* PABEE: Of pabee.", "* PKD: Of pkd."}
