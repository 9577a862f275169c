"""MLflow's UI in a browser, and a served model."""

import json
import shutil
from urllib.error import HTTPError
from urllib.request import Request

import pytest
from playwright.sync_api import expect, sync_playwright

from seqgen import load_model
from seqgen.search.config import SearchConfig
from seqgen.seq2seq.translate import translate

from projects import find_free_port, is_server_healthy, open_url, wait_until

CHROMIUM = shutil.which("chromium")


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium, and there is none on PATH")
def test_the_printed_link_leads_to_the_runs_their_comparison_and_their_models(project, tmp_path):
    project.run("dvc exp run evaluate_lm --name try-gru -S lm.models.lstm.cell=gru")
    runs = project.list_runs("lm")
    expect.set_options(timeout=60_000)

    with project.serve_ui() as (url, runs_url, _), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 2000, "height": 2200})
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())

        def expect_metrics():
            for run in runs:
                expect(page.get_by_text(str(run.data.metrics["valid_perplexity"]), exact=True).first).to_be_visible()

        page.goto(runs_url)
        expect_metrics()
        headers = page.get_by_role("columnheader").all()
        headers.sort(key=lambda header: header.bounding_box()["x"])
        columns = [header.inner_text().strip() for header in headers]
        assert [name for name in dict.fromkeys(columns) if name.islower()] == ["valid_perplexity", "perplexity", "cell"]
        page.screenshot(path=tmp_path / "runs.png")

        page.get_by_role("link", name="lstm (try-gru)").click()
        expect(page.get_by_text("Model metrics")).to_be_visible()
        expect(page.get_by_role("link", name="Prompts")).to_have_count(0)  # a GenAI page
        page.screenshot(path=tmp_path / "run.png")

        page.get_by_role("link", name="Models", exact=True).click()
        expect(page.get_by_role("link", name="model", exact=True)).to_have_count(2)
        expect_metrics()
        page.screenshot(path=tmp_path / "models.png")
        page.get_by_role("link", name="model", exact=True).first.click()
        expect(page.get_by_text("valid_perplexity").first).to_be_visible()
        page.screenshot(path=tmp_path / "model.png")

        page.goto(runs_url)
        for run in runs:
            row = page.get_by_role("row").filter(has=page.get_by_role("link", name=run.info.run_name, exact=True))
            row.get_by_role("checkbox").first.check()
        page.get_by_role("button", name="Compare", exact=True).click()
        expect(page.get_by_text("poems.txt")).to_be_visible()
        page.screenshot(path=tmp_path / "comparison.png")
        expect(page.get_by_text("_valid_perplexity")).to_be_in_viewport()
        for run in runs:
            value = f"{run.data.metrics['valid_perplexity']:.4g}"
            expect(page.get_by_text(value, exact=True).first).to_be_in_viewport()


def test_a_registered_translator_is_served_on_loopback_and_honours_the_beam_size(project):
    project.run("python -m stages publish")
    (run,) = project.list_runs("seq2seq")
    project.environment["MLFLOW_TRACKING_URI"] = project.tracking_uri
    program = "import sys, mlflow; mlflow.register_model(sys.argv[1], 'pinyin')"
    project.run("python -c", program, f"models:/{run.data.tags['model_id']}")
    lines = ["ming yue ji shi you", "chun jiang hua yue ye", "ba jiu wen qing tian"]
    port = find_free_port()

    def post_request(beam_size):
        body = {"dataframe_records": [{"id": "s1", "text": line} for line in lines], "params": {"beam_size": beam_size}}
        url = f"http://127.0.0.1:{port}/invocations"
        with open_url(Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})) as response:
            return json.load(response)["predictions"]

    with project.start(f"mlflow models serve -m models:/pinyin/1 --env-manager local --port {port}") as server:
        wait_until(lambda: is_server_healthy(f"http://127.0.0.1:{port}") or server.poll() is not None)
        assert server.poll() is None, server.stdout.read()
        predictions = {size: post_request(size) for size in (1, 5)}
        with pytest.raises(HTTPError, match="400") as error_info:
            post_request(0)
        assert "params: beam_size is 0" in json.load(error_info.value)["message"]
    model = load_model(project / "models/seq2seq/attention")
    for size, texts in predictions.items():
        assert texts == [best.text for (best,) in translate(model, lines, SearchConfig(beam_size=size))]
    assert predictions[1] != predictions[5]
