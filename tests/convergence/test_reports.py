import re
import subprocess
import sys
import zipfile
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import auditor
from auditor.convergence.report.histogram_svg import render_chain_histograms

MARKUP_NAMES = ["<script>alert(1)</script>", "[red]x[/blue]", "$\\frac$ :smile: 体重", "\x1b[31m"]


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def recorder(synthetic):
    incomplete = synthetic.generate_incomplete().drop(columns="wgt")
    recorder = auditor.Recorder(incomplete)
    for chain, _ in np.ndindex(3, 12):
        recorder.record(synthetic.impute_randomly(incomplete), chain + 1)
    return recorder


@pytest.mark.parametrize(
    ("length", "offset", "verdict", "status"),
    [(20, 0, "settled", 0), (4, 0, "too short", 0), (20, 9, "separated", 1)],
)
def test_the_status_follows_the_verdict(run_diagnose, synthetic, length, offset, verdict, status):
    synthetic.build_tidy_trace(synthetic.generate_chains(3, length) + offset * np.eye(3, 1)).to_csv("run.csv")
    text_result, document = run_diagnose("run.csv"), run_diagnose("run.csv", "--format", "json")
    assert text_result.status == document.status == status
    assert f"1 {verdict}." in text_result.stdout and "█" in text_result.stdout
    assert document.json["variables"][0]["verdict"] == verdict
    assert document.json["format_version"] == 1


def test_a_broken_identity_gives_status_1(run_diagnose, synthetic):
    synthetic.generate_long().eval("double = 2 * wgt").to_csv("long.csv")
    assert run_diagnose("long.csv", "--derived", "double=2*wgt").status == 0
    assert run_diagnose("long.csv", "--derived", "double=2*wgt", "--derived", "double=hgt").status == 1


def test_bad_input_gives_status_2(run_diagnose, synthetic):
    result = run_diagnose("absent.csv", "--format", "json")
    assert result.status == 2
    assert result.json["failures"][0]["path"] == "absent.csv"
    synthetic.generate_long().to_csv("long.csv")
    for options, cause in [
        (("--by", "sex"), "no column 'sex'"),
        (("--html", "long.csv"), "overwrite"),
        (("--html", "absent/report.html"), "cannot write"),
    ]:
        result = run_diagnose("long.csv", *options)
        assert result.status == 2 and cause in result.stderr


def test_markup_in_names_is_escaped(run_diagnose, synthetic):
    long = synthetic.generate_long()
    long["region"] = long.region.replace({"north": "<img src=x>"})
    long = long.assign(more=long.hgt).rename(
        columns=dict(zip(["region", "hgt", "wgt", "more"], MARKUP_NAMES, strict=True))
    )
    long.to_csv("long.csv")
    result = run_diagnose("long.csv", "--by", MARKUP_NAMES[0], "--html", "report.html")
    page = ParsedPage(Path("report.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "img"}
    assert "<img src=x>" in page.text
    for text in (result.stdout, page.text):
        assert all(name in text for name in MARKUP_NAMES[:3]) and "\x1b" not in text


def test_the_page_is_self_contained_and_holds_no_rows(synthetic, recorder):
    page = ParsedPage(auditor.diagnose(recorder, by="age").to_html())
    assert "svg" in page.tags and "settled window" in page.text and "age: below" in page.text
    assert all(link.startswith("#") for link in page.links)

    long = synthetic.generate_long()
    long = long.assign(name="patient" + long[".id"].astype(str), hgt=long.hgt + 0.000123)
    text = auditor.diagnose(long).to_html()
    assert "patient" not in text and "00123" not in text


def test_traces_share_their_axes(recorder):
    diagnosis = auditor.diagnose(recorder)
    figure = diagnosis.plot_traces("hgt")
    assert [panel.get_title() for panel in figure.axes] == list(diagnosis["hgt"].trace.summaries)
    assert np.array_equal(
        [line.get_ydata() for line in figure.axes[0].lines], diagnosis["hgt"].trace.values[0]
    )
    (window,) = figure.axes[0].patches
    assert window.get_path().get_extents(window.get_patch_transform()).x0 == diagnosis["hgt"].settled_from


def test_each_chain_has_a_panel_with_the_same_reference(recorder):
    diagnosis = auditor.diagnose(recorder)
    panels, difference = diagnosis.plot_distributions("region").axes, diagnosis["region"].comparison.gap
    assert len({panel.get_ylim() for panel in panels}) == 1
    for panel, shares in zip(panels, difference.imputed_shares, strict=True):
        heights = [height for bars in panel.patches for height in bars.get_data().values[::2]]
        assert heights == pytest.approx([*difference.observed_shares, *shares])


def test_html_bar_heights_are_proportional_to_the_shares(recorder):
    difference = auditor.diagnose(recorder)["region"].comparison.gap
    panels = ElementTree.fromstring(render_chain_histograms(difference)).findall("g")
    heights = [re.findall(r"V-([\d.]+)h", path.get("d")) for panel in panels for path in panel[:2]]
    expected = np.array(
        [row for shares in difference.imputed_shares for row in (difference.observed_shares, shares)]
    )
    actual = np.array(heights, dtype=float)
    assert actual / actual.max() == pytest.approx(expected / expected.max(), abs=0.002)


def test_a_missing_extra_is_named():
    script = "import sys; sys.modules['pandas'] = None; from auditor.cli.main import main; sys.exit(main())"
    result = subprocess.run(
        [sys.executable, "-c", script, "diagnose", "a.csv"], capture_output=True, text=True
    )
    assert result.returncode == 2
    assert "needs pandas" in result.stderr and "[diagnose]" in result.stderr


def test_the_page_replaces_only_an_empty_file_or_an_earlier_page(run_diagnose, synthetic):
    synthetic.build_tidy_trace(synthetic.generate_chains()).to_csv("trace.csv")
    for content in ("variable,chain\n", "<!doctype html>\n<title>Imputation chains</title>\n"):
        Path("mine").write_text(content)
        result = run_diagnose("--html", "mine", "trace.csv")
        assert (result.status, "overwrite" in result.stderr) == (2, True)
        with pytest.raises(FileExistsError):
            auditor.diagnose("trace.csv").to_html("mine")
        assert Path("mine").read_text() == content
    Path("report.html").touch()
    assert [run_diagnose("--html", "report.html", "trace.csv").status for _ in range(2)] == [0, 0]
    assert "<svg" in Path("report.html").read_text("utf-8")


def test_only_differences_beyond_sampling_noise_are_described(synthetic):
    incomplete = synthetic.generate_complete(400)[["age", "hgt"]]
    completed = [incomplete.copy() for _ in range(4)]
    incomplete.loc[::5, "hgt"] = np.nan
    for frame in completed:
        frame.loc[::5, "hgt"] = synthetic.rng.normal(170, 9, 80)
    unshifted = auditor.diagnose(synthetic.stack_data_sets(incomplete, completed), by="age")
    assert "No notable gap, overall or in 4 groups." in str(unshifted)
    assert all("a clue" not in text and "holds" not in text for text in (str(unshifted), unshifted.to_html()))

    for frame in completed:
        frame.loc[incomplete.hgt.isna() & (frame.age < 30), "hgt"] += 40
    shifted = synthetic.stack_data_sets(incomplete, completed)
    grouped = " ".join(str(auditor.diagnose(shifted, by="age")).split())
    assert "] The chains share a gap" in grouped and "other group" in grouped
    assert "a clue" in grouped and "Compare within" not in grouped
    assert "Compare within" in " ".join(str(auditor.diagnose(shifted)).split())


def test_errors_identify_a_corrupt_workbook_and_a_wide_trace(run_diagnose, synthetic):
    with zipfile.ZipFile("trace.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    assert "not a valid .xlsx file" in run_diagnose("trace.xlsx").stderr
    wide = (
        synthetic.build_tidy_trace(synthetic.generate_chains())
        .drop(columns="variable")
        .rename(columns={"value": "hgt"})
    )
    wide.to_csv("wide.csv", index=False)
    assert 'melt(["chain", "iteration"])' in run_diagnose("wide.csv").stderr
    assert auditor.diagnose(wide.melt(["chain", "iteration"]))["hgt"].verdict == "settled"
