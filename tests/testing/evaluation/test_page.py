import pytest

from flowcore.effects import Chat
from flowcore.testing import evaluate
from tests.testing.evaluation.flows import Model, billing, length, recorded


@pytest.mark.services
def test_the_worst_case_opens_beside_its_baseline(tmp_path):
    from tests.viewer.browser import chromium

    model = Model(lambda prompt: "" if prompt == "thank paid" and model.prompts[-2] == "new t1" else prompt)
    cases, variants = recorded(billing(), 3), {"<b>new</b>": model.handlers}
    report = evaluate(billing("new"), cases, variants, {"length": length}, live=(Chat,), concurrency=1)
    with chromium() as browser:
        page = browser.new_page()
        page.goto(report.save(tmp_path).as_uri())
        worst = page.locator("h2:text('Cases that got worst') + div tbody tr")
        assert worst.locator("td").all_inner_texts()[:3] == ["r1", "<b>new</b>", "length"]
        worst.locator("a").click()
        page.get_by_text("First difference").first.wait_for()
        assert "r1 and " in page.title()
