"""Finding a run, a job or a result, and reading it."""

import re

from playwright.sync_api import expect

from lab import gate, wait_for


def dues(page):
    return page.locator(".history tbody time").evaluate_all("times => times.map((time) => time.dateTime)")


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).click()
    return dues(page)


def test_runs_are_filtered_and_paged_both_ways_in_the_order_of_their_due_times(lab, visit):
    fails_at_two = "case $LANTERN_SCHEDULED_AT in *T02:*) exit 1; esac"
    lab.job("hourly", fails_at_two, "cron = '0 * 1-5 6 *'\ntimezone = 'UTC'\noverlap = 'allow'")
    for start, end in [("2020-06-03", "2020-06-06"), ("2020-06-01", "2020-06-03")]:
        lab.cli("backfill", "hourly", "--from", f"{start}T00:00:00Z", "--to", f"{end}T00:00:00Z")
    wait_for("the backfills", lambda: not lab.json("runs", "--state", "waiting,running", "--limit", "1"))
    hours = [f"2020-06-0{day}T{hour:02}:00:00Z" for day in range(5, 0, -1) for hour in range(23, -1, -1)]
    page = visit("/runs?until=2021-01-01")
    pages = [dues(page), follow(page, "Older"), follow(page, "Older")]
    assert pages == [hours[:50], hours[50:100], hours[100:]]
    assert [follow(page, "Newer"), follow(page, "Newer"), follow(page, "Oldest")] == [pages[1], pages[0], hours[-50:]]

    page.goto(lab.url("/jobs/hourly"))
    page.get_by_label("State").select_option("any failure")
    page.get_by_label("Due from").fill("2020-06-02")
    page.get_by_label("Due before").fill("2020-06-04")
    with page.expect_navigation():
        page.get_by_role("button", name="Filter").click()
    listed = lab.json("runs", "--state", "failed", "--since", "2020-06-02", "--until", "2020-06-04")
    assert dues(page) == [run["scheduled_at"] for run in listed]
    assert [due[11:13] for due in dues(page)] == ["02", "02"]


def test_a_stuck_run_is_pinned_above_the_runs_that_it_made_skip(lab, visit):
    lab.job("stuck", gate("never"), "every = '100ms'")
    wait_for("a run", lambda: lab.json("runs", "--state", "running"))
    stuck = lab.json("runs", "--state", "running")[0]["id"]
    wait_for("its successors", lambda: len(lab.json("runs", "--state", "skipped")) == 50)
    page = visit()
    expect(page.locator("#job-stuck .last a")).to_have_attribute("href", f"/runs/{stuck}")
    for path in ("/runs", "/jobs/stuck"):
        page.goto(lab.url(path))
        expect(page.locator(".history tbody tr").first).to_have_id(f"run-{stuck}")

    # Each says which run was in its way.
    page.locator(".history a.id").first.click()
    assert page.url == lab.url(f"/runs/{stuck}")


def test_jobs_have_a_page_of_their_own(lab, visit):
    for name in ("alpha", "omega"):
        lab.job(name, "true")
    page = visit("/runs")
    page.get_by_role("navigation", name="Pages").get_by_role("link", name="Jobs").click()
    expect(page.locator(".jobs .name")).to_have_text(["alpha", "omega"])
    page.get_by_role("searchbox").fill("meg")
    page.keyboard.press("Enter")
    expect(page.locator(".jobs .name")).to_have_text(["omega"])
    assert page.url.startswith(lab.url("/jobs?"))


def test_a_terminals_codes_are_shown_nowhere(lab, visit):
    lab.job("colourful", r"printf '\033]0;title\007 5%%\r99%%\rdone\n\033[1;31mno cheese\033(B\033[m\n'; false")
    run = lab.run("run", "colourful")
    assert run["reason"].endswith(": no cheese")
    page = visit(f"/runs/{run['id']}")
    assert page.locator("#log").text_content() == "done\nno cheese\n"
    page.get_by_role("link", name="As text").click()
    assert page.locator("body").inner_text().strip() == "done\nno cheese"
    assert b"\x1b[1;31m" in page.request.get(page.url).body()


def test_a_mistyped_address_or_filter_gets_plain_words(lab, visit):
    page = visit()
    for path in ["/?page=two", "/runs?before=x", "/changes?page=-1", "/do/explode/x", "/runs/%FF", "/logout"]:
        assert page.goto(lab.url(path)).status in (400, 405), path
        expect(page.locator("#problem")).to_contain_text("no page at an address like this")
    for query, words in [("state=broken", "use one of: waiting"), ("since=soon", "is not a time"), ("job=x", "no job")]:
        page.goto(lab.url(f"/runs?{query}"))
        expect(page.get_by_role("alert")).to_contain_text(re.compile(words, re.IGNORECASE))
        expect(page.get_by_role("link", name="Clear")).to_be_visible()


def test_a_runs_html_is_shown_with_its_styles_but_runs_no_script(lab, visit):
    html = "<p style=color:red>as written</p><script>document.body.textContent=1</script>"
    lab.job("writer", f"echo '{html}' | tee $LANTERN_OUT/page.html")
    page = visit(f"/runs/{lab.json('run', 'writer')['id']}")
    expect(page.locator("#log")).to_have_text(html)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download page.html").click()
    assert download.value.suggested_filename == "page.html"
    page.get_by_role("link", name="page.html", exact=True).click()
    expect(page.get_by_text("as written", exact=True)).to_have_css("color", "rgb(255, 0, 0)")
    assert page.evaluate("origin") == "null"
