"""The dashboard does not say what is not so."""

import re
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from lab import gate, wait_for

NOTES = "CREATE TABLE notes (id INTEGER PRIMARY KEY, text); INSERT INTO notes (text) VALUES (1), (2), (3), (4), (5)"
RELABEL = "kind = 'writeback'\nagent = 'firefly'\nstore = 'memory'\nsql = ['UPDATE notes SET text = 0']"


def heading(page):
    return page.get_by_role("heading", level=1)


def test_a_run_whose_agent_is_killed_is_not_shown_as_running(lab, agent, visit):
    lab.agent_job("hold", f"echo began; {gate('never')}")
    run = lab.json("run", "hold", "--detach")["id"]
    page = visit(f"/runs/{run}")
    expect(page.locator("#log")).to_contain_text("began")
    expect(page.locator("#facts")).to_contain_text("Took")
    lab.stop("lantern-agent")
    expect(heading(page)).to_have_text(re.compile("hold !agent unreachable"))
    expect(page.locator("#caveat")).to_contain_text("firefly is unreachable, and was last heard at")
    expect(page.locator("#facts")).not_to_contain_text("Took")
    for path, part in [("/runs", f"#run-{run}"), ("/", "#job-hold .last")]:
        page.goto(lab.url(path))
        expect(page.locator(part)).to_contain_text(re.compile("agent unreachable.*last heard"))
    expect(page.locator("#top")).to_contain_text("0 running")
    assert all("firefly is unreachable" in lab.cli(*command) for command in [("runs",), ("show", run)])


def test_a_failure_stays_through_later_runs_and_a_restart_until_it_is_seen(lab, visit):
    lab.job("nightly", "test -e mended", "cron = '0 0 1 1 *'\ntimezone = 'UTC'")
    failed = lab.run("run", "nightly")["id"]
    (lab.bench / "mended").touch()
    lab.cli("backfill", "nightly", "--from", "2019-06-01", "--to", "2020-06-01")
    wait_for("the backfill", lambda: lab.json("runs", "--state", "succeeded"))
    lab.stop("lantern")
    lab.start("lantern")
    page = visit(java_script_enabled=False)
    expect(page.locator("#needs")).to_contain_text("nightly failed on an earlier run")
    expect(page.locator("#needs a")).to_have_attribute("href", f"/runs/{failed}")
    assert failed in lab.cli("status")

    # This one is not on the page, so the button does not cover it.
    (lab.bench / "mended").unlink()
    lab.run("run", "nightly")
    page.get_by_role("button", name="Mark as seen").click()
    expect(page.locator("#needs")).to_contain_text("nightly failed on its last run")
    page.get_by_role("button", name="Mark as seen").click()
    expect(heading(page)).to_have_text("Nothing needs you")


def test_a_failed_revert_and_a_failed_health_check_are_on_the_overview_and_the_flags_page(lab, agent, visit):
    (agent / "sick").touch()
    unhealthy = lab.run("flag", "set", "firefly/verifier", "off")["id"]
    lab.cli("flag", "set", "firefly/card", "off", "--for", "2s")
    (agent / "card.json").write_text('{"mode": "shadow"}')
    wait_for("the revert to fail", lambda: len(lab.json("status")["failed_changes"]) == 2)
    page = visit(None)
    page.goto(lab.cli("dashboard"))
    for path in ("/", "/flags"):
        page.goto(lab.url(path))
        expect(page.locator("#needs")).to_contain_text("Revert firefly/card failed: something else has edited")
        expect(page.locator("#needs")).to_contain_text(re.compile("Set firefly/verifier failed: .*health"))
    expect(page.get_by_role("row").filter(has_text="card.json")).to_contain_text("failed")
    page.get_by_role("button", name=f"Mark as seen: {unhealthy}").click()
    expect(page.locator("#needs li")).to_have_count(1)
    assert page.url == lab.url("/flags")
    lab.cli("seen", lab.json("status")["failed_changes"][0]["id"])
    assert lab.json("status")["failed_changes"] == []


def test_a_rehearsal_is_no_plain_success_whether_asked_for_or_under_shadow(lab, agent, visit):
    lab.store(NOTES)
    lab.define("relabel", RELABEL)
    asked = lab.json("run", "relabel", "--dry-run")["id"]
    (agent / "writes.json").write_text('{"mode": "shadow"}')
    shadowed = lab.json("run", "relabel")["id"]
    page = visit("/runs")
    expect(page.locator("tbody .state")).to_have_text(["Rrehearsed"] * 2)
    for run in (asked, shadowed):
        page.goto(lab.url(f"/runs/{run}"))
        expect(heading(page)).to_contain_text("relabel Rrehearsed")
        expect(page.locator("main .good")).to_have_count(0)
    page.goto(lab.url("/"))
    expect(page.locator("#job-relabel")).to_contain_text(re.compile("shadow.*rehearsed"))


def test_an_undo_that_restored_nothing_says_so_with_its_job(lab, agent, visit):
    lab.store(NOTES)
    lab.define("relabel", RELABEL)
    written = lab.json("run", "relabel")["result"]["change"]
    lab.store("UPDATE notes SET text = 'edited since'")
    undo = lab.run("undo", written)["id"]
    page = visit(f"/changes/{undo}")
    expect(heading(page)).to_have_text("Undo of relabel on firefly/memory !restored 0 of 5 rows")
    expect(page.locator("main .good")).to_have_count(0)
    expect(page.locator("table.data tbody tr")).to_have_count(5)
    expect(page.locator("main")).not_to_contain_text(re.compile(r'[{\[]"'))
    page.goto(lab.url("/changes"))
    expect(page.locator(f"#change-{written}")).to_contain_text("its undo restored 0 of 5 rows")
    expect(page.locator(f"#change-{undo}").get_by_role("link", name=re.compile("^Undo:"))).to_have_count(0)


def test_a_cancel_that_came_too_late_says_so(lab, agent, visit):
    lab.agent_job("brief", f"touch began; {gate('go')}")
    run = lab.json("run", "brief", "--detach")["id"]
    wait_for("the run to begin", (agent / "began").exists)
    page, later = visit(f"/do/cancel/{run}"), visit(f"/do/cancel/{run}")

    # It ends unheard, and the cancel is given before its agent is back.
    lab.stop("lantern")
    (agent / "go").touch()
    wait_for("the run to end", lambda: not any((agent / "tmp").iterdir()))
    lab.stop("lantern-agent", gently=True)
    lab.start("lantern")
    page.get_by_role("button", name="Cancel the run").click()
    page.wait_for_url(f"**/runs/{run}")
    lab.start("lantern-agent")
    expect(heading(page)).to_have_text("brief !cancel too late")
    expect(page.locator("main .good")).to_have_count(0)
    later.get_by_role("button", name="Cancel the run").click()
    expect(later.get_by_role("alert")).to_contain_text(f"{run} has already ended as succeeded")


def test_a_change_that_was_cancelled_too_late_says_so(lab, agent, visit):
    page = visit("/do/restart/firefly/slow")
    page.get_by_role("button", name="Restart").click()
    page.wait_for_url("**/changes/*")
    wait_for("the restart to begin", (agent / "restarting").exists)
    page.goto(page.url.replace("/changes/", "/do/withdraw/"))
    page.get_by_role("button", name="Cancel the change").click()
    page.wait_for_url("**/changes/*")
    (agent / "go").touch()
    expect(heading(page)).to_have_text("Restart firefly/slow !cancel too late")
    assert "came too late" in lab.json("changes")[0]["outcome"]


def test_a_job_that_is_switched_off_says_by_which_switch(lab, agent, visit):
    lab.agent_job("nightly", "true", "every = '5h'")
    page = visit()
    expect(page.locator("#job-nightly .next")).to_contain_text("in ")
    (agent / "nights.json").write_text("off")
    expect(page.locator("#job-nightly .next")).to_have_text(re.compile(r"^off.*firefly.*/nights\.json is off$"))
    expect(page.locator("#next")).to_contain_text("Nothing is due")
    page.goto(lab.url("/jobs/nightly"))
    expect(page.locator("main")).to_contain_text(re.compile(r"It is switched off: .*nights\.json"))
    assert re.search(r"nightly .*OFF .*nights\.json", lab.cli("status"))


def test_values_and_times_are_shown_as_they_are(lab, agent, visit):
    lab.store(NOTES)
    query = "SELECT 1.0000000001 AS a, 0.0004 AS b, NULL AS c, '' AS d, 'NULL' AS e, 'two  spaces' AS f"
    lab.define("values", f"kind = 'audit'\nsnapshot = ['firefly/memory']\nqueries.odd = \"{query}\"")
    run = lab.json("run", "values")["id"]
    page = visit(f"/runs/{run}")
    cells = ["1.0000000001", "0.0004", "NULL", "''", "'NULL'", "two  spaces"]
    assert page.get_by_role("region", name="queries odd").locator("td").all_inner_texts() == cells
    assert re.search(" +".join(cells), lab.cli("show", run))
    soon = datetime.now(UTC) + timedelta(hours=1, minutes=59, seconds=59)
    lab.job("soon", "true", f"at = '{soon:%FT%TZ}'")
    page.goto(lab.url("/"))
    expect(page.locator("#next")).to_contain_text("in 1h 59m")


def test_a_report_by_hand_hides_no_scheduled_one_and_adds_no_point(lab, agent, visit):
    days = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 40) SELECT i FROM n"
    lab.store(f"CREATE TABLE days AS SELECT i AS id, unixepoch() - i * 86400 - 60 AS at FROM ({days})")
    now = datetime.now(UTC)
    weekly = f"cron = '0 0 * * {now - timedelta(days=3):%w}'\ntimezone = 'UTC'"
    chances = "chances = \"SELECT id, 'L1' AS family, at, 'clean' AS result FROM days\""
    lab.define("monday", f"kind = 'report'\nsnapshot = ['firefly/memory']\nperiod = '7d'\n{weekly}\n{chances}")
    backfilled = lab.json("backfill", "monday", "--from", f"{now - timedelta(days=14):%F}", "--to", f"{now:%F}")
    wait_for("the reports", lambda: len(lab.json("runs", "--state", "succeeded")) == 2)
    page = visit("/reports")
    points = page.locator("svg :has(> circle) > title").all_text_contents()
    assert len(points) == 3
    by_hand = lab.json("run", "monday")["id"]
    page.reload()
    assert page.locator("svg :has(> circle) > title").all_text_contents() == points
    for name, run in [("The full report", backfilled["runs"][-1]), ("run by hand", by_hand)]:
        expect(page.get_by_role("link", name=name)).to_have_attribute("href", f"/runs/{run}")
