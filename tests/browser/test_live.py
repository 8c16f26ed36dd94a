"""Pages that keep themselves fresh, and logs as they grow."""

import subprocess

import pytest
from playwright.sync_api import expect

from lab import gate, wait_for


def test_updates_keep_the_focus_the_typing_and_the_scroll(lab, visit):
    lab.job("alpha", "true")
    lab.job("omega", "false")
    page = visit(viewport={"width": 1200, "height": 300})
    search = page.get_by_role("searchbox")
    search.press_sequentially("half a wo")
    page.evaluate("scrollTo(0, 120)")
    lab.cli("run", "alpha")
    expect(page.locator("#job-alpha .last")).to_contain_text("succeeded")
    expect(search).to_be_focused()
    expect(search).to_have_value("half a wo")
    assert page.evaluate("scrollY") == 120

    button = page.get_by_role("link", name="Run now: omega")
    button.focus()
    lab.cli("run", "omega", "--detach")
    expect(page.locator(".jobs tbody tr").first).to_have_id("job-omega")
    expect(page).to_have_title("1 thing needs you · lantern")
    expect(button).to_be_focused()


def test_a_log_is_followed_unless_it_is_being_read_and_its_run_is_cancelled(lab, visit):
    lab.job("talker", f"seq 200; {gate('one')}; seq 201 400; {gate('two')}; seq 401 600; {gate('never')}")
    page = visit()
    page.get_by_role("link", name="Run now: talker").click()
    page.get_by_role("button", name="Run", exact=True).click()
    log = page.locator("#log")
    expect(log).to_contain_text("200")
    (lab.bench / "one").touch()
    expect(log).to_contain_text("400")
    assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 2
    log.evaluate("log => log.scrollTop = 100")
    (lab.bench / "two").touch()
    expect(log).to_contain_text("600")
    assert log.evaluate("log => log.scrollTop") == 100
    page.get_by_role("link", name="Cancel").click()
    page.get_by_role("button", name="Cancel the run").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")


def test_nothing_old_passes_for_current_when_either_side_goes(lab, agent, visit):
    page = visit("/flags")
    flag = page.get_by_role("row").filter(has_text="card.json")
    expect(flag.locator(".value")).to_have_text("on")
    lab.stop("lantern-agent")
    expect(flag).to_contain_text("unknown")
    expect(flag.get_by_role("link")).to_have_count(0)
    lab.stop("lantern")
    expect(page.get_by_role("alert")).to_contain_text("Not live")
    lab.start("lantern")
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("where", ["bench", "agent"])
def test_a_log_is_still_followed_past_8_mib(lab, agent, visit, tmp_path, where):
    flood = "yes $(printf %0999d 0) | head -c 11000000"
    script = f"{flood}; echo first; {gate('one')}; echo second; {gate('two')}; echo third"
    home, define = (lab.bench, lab.job) if where == "bench" else (agent, lab.agent_job)
    define("flood", script)
    run, followed = lab.json("run", "flood", "--detach")["id"], tmp_path / "followed"
    with followed.open("wb") as out:
        follower = subprocess.Popen(lab.command("lantern", "logs", run, "--follow"), stdout=out)
    page = visit(f"/runs/{run}")
    for last_line, release in [("first", "one"), ("second", "two")]:
        wait_for(last_line, lambda line=last_line: page.locator("#log", has_text=line).count())
        wait_for("the command line", lambda line=last_line: followed.read_text().endswith(f"{line}\n"))
        (home / release).touch()
    assert follower.wait() == 0
    assert followed.read_text().endswith("00\nfirst\nsecond\nthird\n")


def test_a_filter_that_is_being_chosen_outlasts_an_update(lab, visit):
    lab.job("hello", "true")
    page = visit("/runs")
    page.get_by_label("State").select_option("failed")
    lab.cli("run", "hello")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_label("State")).to_have_value("failed")
