"""The scores and the experiment record, with rows in them."""

import json
from datetime import date, timedelta

from playwright.sync_api import expect

from lab import gate
from phone import PHONE, assert_fits_a_phone

METRIC = "false_conclusion_after_a_long_conversation"
ASK = f"""
echo asking in $LANTERN_ARM
[ $LANTERN_ARM$LANTERN_REPEAT != treated2 ] || {gate("go")}
[ $LANTERN_ARM = control ] && wrong=1 || wrong=0
(echo item,{METRIC}; seq -f %g,$wrong 20) > $LANTERN_OUT/rows.csv
"""
EXPERIMENT = f"""
kind = "experiment"
flag = "firefly/card"
arms = {{ control = "off", treated = "shadow" }}
repeats = 2
run = ["sh", "-c", {json.dumps(ASK)}]
metrics = ["{METRIC}"]
keep_if = ["{METRIC}.high < 0"]
act = true
"""


def score(lab, suite, answers):
    """Runs a suite of the series memory. Each digit is whether one answer is correct."""
    program = ["sh", "-c", f"printf '%s\\n' correct {' '.join(answers)} > $LANTERN_OUT/rows.csv"]
    lab.define(suite, f"kind = 'readout'\nseries = 'memory'\nsuite = '{suite}'\nrun = {json.dumps(program)}")
    lab.cli("freeze", suite)
    return lab.json("run", suite)["id"]


def test_running_an_older_suite_leaves_each_suite_its_own_headline(lab, visit):
    score(lab, "v1", "1000")
    score(lab, "v2", "1100")
    again = score(lab, "v1", "1110")
    page = visit("/scores", **PHONE)
    expect(page.locator(".panel h2")).to_have_text(["memory suite v2", "memory suite v1"])
    expect(page.locator(".panel header .tag")).to_have_text(["headline"] * 2)
    expect(page.locator(".big strong")).to_have_text(["50.0%", "75.0%"])
    lab.cli("void", again, "--reason", "the answer key was wrong")
    page.reload()
    expect(page.locator(".big strong")).to_have_text(["50.0%", "25.0%"])
    expect(page.locator("li:has(s)")).to_contain_text("the answer key was wrong")
    assert_fits_a_phone(page)


def test_scores_past_the_sixtieth_can_be_reached(lab, visit):
    for day in range(63):
        at = str(date(2020, 1, 1) + timedelta(days=day))
        lab.cli("scores", "add", "memory", str(day), "--suite", "v1 & <b>", "--at", at, "--reason", f"page {day}")
    page = visit("/scores", **PHONE)
    page.get_by_role("link", name="All 63 results").tap()
    expect(page.locator(".lines li")).to_contain_text([f"page {day}" for day in range(62, 2, -1)])
    page.get_by_role("link", name="Next").tap()
    expect(page.locator(".lines li")).to_contain_text(["page 2", "page 1", "page 0"])
    expect(page.locator(".pager")).to_contain_text("61 to 63 of 63")
    assert_fits_a_phone(page)


def test_an_experiment_is_followed_on_a_phone_from_its_arms_to_its_record(lab, agent, visit):
    lab.define("trial", EXPERIMENT)
    lab.cli("freeze", "trial")
    run = lab.json("run", "trial", "--detach")["id"]
    page = visit(f"/runs/{run}", **PHONE)
    progress = "call 3 of 4: the treated arm, repeat 2"
    expect(page.locator("#reason")).to_contain_text(progress)
    assert_fits_a_phone(page)
    for tab in ("Overview", "Experiments"):
        with page.expect_navigation():
            page.get_by_role("navigation", name="Pages").get_by_role("link", name=tab).tap()
        expect(page.locator("main")).to_contain_text(progress)
        assert_fits_a_phone(page)
    page.goto(lab.url("/do/restore/firefly/card"))
    expect(page.locator("#effects")).to_contain_text("makes that run void")

    page.goto(lab.url(f"/runs/{run}"))
    (lab.bench / "go").touch()
    expect(page.locator("#arms")).to_contain_text("-100.0 points")
    assert_fits_a_phone(page)
    for path, words in [("/experiments", "It acted, as the change"), ("/scores", "-100.0 points")]:
        page.goto(lab.url(path))
        expect(page.locator("main")).to_contain_text(words)
        assert_fits_a_phone(page)
