"""The operator's review, by keys and by touch."""

import json

from playwright.sync_api import expect

from lab import wait_for
from phone import PHONE, assert_fits_a_phone

JUDGES = """
[judges.yes]
argv = ["echo", "repeat"]

[judges.no]
argv = ["echo", "clean"]
"""
REPORT = """
kind = "report"
run = ["sh", "-c", "cp rows.jsonl $LANTERN_OUT"]
judge = ["yes", "no"]
adjudicator = "operator"
"""


def disputed_run(lab, log):
    """Starts a run whose raters differ on each of three rows."""
    row = {"family": "L1", "at": lab.json("status")["now"], "result": "repeat", "log": log}
    (lab.bench / "rows.jsonl").write_text("".join(json.dumps({"id": n, **row}) + "\n" for n in range(3)))
    with (lab.bench / "lantern.toml").open("a") as settings:
        settings.write(JUDGES)
    (lab.bench / "jobs" / "monday.toml").write_text(REPORT)
    wait_for("the job", lambda: any(job["kind"] == "report" for job in lab.json("status")["jobs"]))
    run = lab.cli("run", "monday", "--detach")
    wait_for("the disputes", lambda: len(lab.json("review")) == 3)
    return run


def test_keys_label_skip_and_correct_rows_until_the_run_ends(lab, visit):
    run = disputed_run(lab, "<img src=x> timed out")
    page = visit()
    page.locator("#needs").get_by_role("link", name="monday").click()
    page.wait_for_url("**/review")

    def press(key, then):
        page.wait_for_load_state()
        page.keyboard.press(key)
        expect(page.locator("main")).to_contain_text(then)

    expect(page.locator(".review dd").last).to_have_text("<img src=x> timed out")
    expect(page.locator(".review dt")).to_have_text(["id", "family", "at", "log"])
    press("s", "row 2 of")
    press("2", "You labelled row 2 clean")
    page.get_by_role("link", name="Change that").click()
    expect(page.locator("main")).to_contain_text("It is labelled clean")
    press("1", "You labelled row 2 repeat")
    press("0", "1 row to review")
    press("2", "No row waits for your review")
    wait_for("the run", lambda: lab.json("show", run)["state"] == "succeeded")
    path = next(file["path"] for file in lab.json("show", run)["files"] if file["name"] == "judged.jsonl")
    with open(path) as judged:
        assert sorted(json.loads(line)["label"] for line in judged) == ["clean", "repeat", "unscorable"]


def test_on_a_phone_a_long_row_fits_and_its_buttons_stay_in_reach(lab, visit):
    disputed_run(lab, "unbroken" * 40 + "\nanother line" * 200)
    page = visit("/review", viewport={"width": 360, "height": 640}, has_touch=True, java_script_enabled=False)
    assert page.locator(".review dd").last.bounding_box()["width"] < 360
    for button in page.locator("#labels .button").all():
        expect(button).to_be_in_viewport(ratio=1)
        assert button.bounding_box()["height"] >= 44
    page.get_by_role("button", name="clean").tap()
    expect(page.get_by_role("heading", level=1)).to_have_text("2 rows to review")
    assert_fits_a_phone(visit(page.url.removeprefix(lab.url("")), **PHONE))
