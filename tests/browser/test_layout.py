"""How pages fit a screen, a phone's above all."""

import pytest
from playwright.sync_api import expect

from phone import PHONE, assert_fits_a_phone


def next_update(page):
    stamp = page.locator("#as-of time")
    expect(stamp).not_to_have_attribute("datetime", stamp.get_attribute("datetime"))


@pytest.mark.parametrize("width", [340, 1280])
def test_every_page_fits_the_screen_and_loads_only_from_the_coordinator(lab, agent, visit, width):
    job = "a_long_name_" * 6
    lab.job(job, "printf %0500d 0")
    run, change = lab.json("run", job)["id"], lab.json("flag", "set", "firefly/card", "off", "--for", "1h")["id"]
    page, complaints, requests = visit(viewport={"width": width, "height": 700}), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    next_update(page)
    lists = ["/", "/jobs", "/runs", "/scores", "/experiments", "/reports", "/flags", "/changes"]
    for path in [*lists, f"/jobs/{job}", f"/runs/{run}", f"/changes/{change}", "/do/set/firefly/card"]:
        assert page.goto(lab.url(path)).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
    assert complaints == []
    assert [url for url in requests if not url.startswith(lab.url("/"))] == []


def test_on_a_phone_the_reason_and_the_log_come_first(lab, visit):
    lab.job("breaks", "echo out of cheese; exit 1")
    page = visit(f"/runs/{lab.run('run', 'breaks')['id']}", **PHONE)
    reason, log, facts = (page.locator(part).bounding_box()["y"] for part in ("#reason", "#log", "#facts"))
    assert reason < log < facts
    expect(page.locator("#log")).to_be_in_viewport(ratio=1)


def test_on_a_phone_every_target_is_big_enough_to_tap(lab, agent, visit):
    lab.job("breaks", "echo a > $LANTERN_OUT/a.txt; false", "every = '1h'")
    run, change = lab.run("run", "breaks")["id"], lab.json("flag", "set", "firefly/card", "off", "--for", "1h")["id"]
    page = visit(**PHONE)
    lists = ["/", "/jobs", "/runs", "/flags", "/changes"]
    for path in [*lists, "/jobs/breaks", f"/runs/{run}", f"/changes/{change}", "/do/set/firefly/verifier"]:
        page.goto(lab.url(path))
        assert_fits_a_phone(page)
