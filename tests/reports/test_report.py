import json
import shutil
import struct
from pathlib import Path

import pytest

import funcnet
from funcnet.cli import main
from funcnet.reports.charts import draw_chart
from funcnet.reports.figures import Chart, Line
from funcnet.tasks.core.task import TASKS
from tests.saved_runs.make import first_saved
from tests.support import TINY, records_in

HOSTILE = "<script>document.title='x'</script><img src=x>"
SHOWN = {
    "language_model": "A sample",
    "forecast": "quantile 0.9",
    "seq2seq": "Attention: a row",
    "arrays": "Worst mistakes",
    "image_classification": "Confusion",
    "transcription": "Worst mistakes",
}


def test_it_is_there_while_training_and_whole_after(book, capsys):
    book.rename(name := "<b>book.txt")
    seen, overrides = [], [*TINY, f"data.train={name}", "training.report=true", "training.tensorboard=true"]
    funcnet.train(
        overrides=overrides, out="a", callbacks=[lambda _: seen.append(Path("a/report.html").read_text())]
    )
    page = Path("a/report.html").read_text()
    assert "Training: at step 20" in seen[0] and "refresh" in seen[0] and "refresh" not in page
    assert all(
        part in page
        for part in ("Finished 20 steps", "Gradient norm", "Learning rate", "A sample", "[batch, time, 24]")
    )
    assert "&lt;b&gt;book.txt" in page and "<b>" not in page
    assert scalars_in("a")["loss/valid"] == pytest.approx(records_in("a")[-1]["loss"])

    Path(name).unlink()
    Path("a/model.safetensors").unlink()
    assert funcnet.report("a", out="again.html").read_text() == page
    shutil.copytree("a", "b")
    Path("b/config.yaml").write_text(Path("a/config.yaml").read_text().replace("size: 24", "size: 25"))
    assert main(["report", "a", "b"]) == 0 and capsys.readouterr().out == "comparison.html\n"
    differences = (
        Path("comparison.html").read_text().partition("configs differ")[2].partition("</section>")[0]
    )
    assert differences.count("<tr>") == 2 and all(
        part in differences for part in ("model.1.gru.size", "24", "25")
    )
    assert main(["report", "a", "--out", "a/config.yaml"]) == 2


def scalars_in(run):
    from tensorboardX.proto.event_pb2 import Event

    [path], found = Path(run, "tensorboard").iterdir(), {}
    data = path.read_bytes()
    while data:
        [size] = struct.unpack("<Q", data[:8])
        found |= {
            value.tag: value.simple_value for value in Event.FromString(data[12 : 12 + size]).summary.value
        }
        data = data[16 + size :]
    return found


def test_a_report_that_fails_does_not_stop_the_training(book, monkeypatch, caplog):
    monkeypatch.setattr("funcnet.tasks.Pipeline.inspect", lambda task: 1 / 0)
    assert (
        funcnet.train(overrides=[*TINY, "data.train=book.txt", "training.report=true"], out="a").outcome[
            "step"
        ]
        == 20
    )
    assert "The report is not complete" in caplog.text and "Finished 20" in Path("a/report.html").read_text()


@pytest.mark.parametrize(
    "y", [[0.0], [5.0, 5.0], [1e-320, 0.0], [None, 1e308, float("nan"), -3.0], [1e15, 1e15 + 1]]
)
def test_any_values_can_be_drawn(y):
    drawn = draw_chart(Chart("", "step", [Line("", list(range(len(y))), y)]))
    assert "<circle" in drawn and "nan" not in drawn and "inf" not in drawn


def test_thinning_keeps_a_spike():
    drawn = draw_chart(
        Chart("", "", [Line("", list(range(50_000)), [100.0 * (n == 777) for n in range(50_000)])])
    )
    assert ">100<" in drawn and len(drawn) < 10_000


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_in_a_browser_it_fits_fetches_nothing_and_runs_nothing(task, browser, tmp_path):
    run = shutil.copytree(first_saved(task).parent, tmp_path / "copy") / task
    funcnet.train(out=run, resume=True, overrides=["training.steps=40"])
    findings = json.loads((run / "report.json").read_text())
    findings["figures"].append({"kind": "table", "title": HOSTILE, "header": [HOSTILE], "rows": [[HOSTILE]]})
    (run / "report.json").write_text(json.dumps(findings))
    for path in (funcnet.report(run), funcnet.report(run, first_saved(task), out=tmp_path / "both.html")):
        for width in (1400, 360):
            page, asked = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
            page.on("request", lambda request, asked=asked: asked.append(request.url))
            page.goto(path.as_uri())
            assert [url for url in asked if not url.startswith("data:")] == [path.as_uri()]
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert page.locator("svg").first.bounding_box()["width"] > 280
            assert page.locator("script, b, img[src=x]").count() == 0
            text = page.inner_text("body")
            page.close()
        expected = (HOSTILE, SHOWN.get(task, "Confusion")) if path.parent == run else ("training.steps",)
        assert all(part in text for part in expected)
