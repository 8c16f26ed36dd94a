"""The dashboard's main paths, in a real browser."""

import urllib.request

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from lab import wait_for


def gate(name):
    return f"until [ -e {name} ]; do sleep 0.05; done"


def next_update(page):
    stamp = page.locator("#as-of time")
    expect(stamp).not_to_have_attribute("datetime", stamp.get_attribute("datetime"))


def test_a_link_opened_from_elsewhere_logs_in_until_logging_out(lab, visit):
    page = visit(None)
    page.goto(f"data:text/html,<a href='{lab.cli('dashboard')}'>open</a>")
    page.get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Nothing needs you")
    assert (page.url, page.evaluate("document.cookie")) == (lab.url("/"), "")
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Log in")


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


def test_a_flag_is_set_and_undone_without_javascript(lab, visit):
    page, card = visit("/flags", java_script_enabled=False), lab.agent / "card.json"
    page.get_by_role("link", name="Set: firefly/card").click()
    page.get_by_role("radio", name="off").check()
    page.get_by_label("Reason").fill("a trial")
    assert card.read_text() == '{"mode": "on"}'
    page.get_by_role("button", name="Set").click()
    page.wait_for_url("**/changes/*")
    wait_for("the change", lambda: page.reload() and page.get_by_role("link", name="Undo").count())
    assert card.read_text() == '{"mode": "off"}'
    page.get_by_role("link", name="Undo").click()
    page.get_by_role("button", name="Undo").click()
    wait_for("the undo", lambda: card.read_text() == '{"mode": "on"}')


def test_a_restart_is_ordered_by_keyboard_and_shows_what_it_waits_for(lab, visit):
    (lab.agent / "busy").touch()
    page = visit("/flags")
    for control in ("Restart: firefly/reason", "Restart"):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent") == control:
                break
        with page.expect_navigation():
            page.keyboard.press("Enter")
    expect(page.locator("#outcome")).to_contain_text("waiting for reason to be idle")
    assert not (lab.agent / "restarted").exists()
    (lab.agent / "busy").unlink()
    expect(page.get_by_role("heading", level=1)).to_contain_text("succeeded")
    assert (lab.agent / "restarted").exists()


def test_nothing_old_passes_for_current_when_either_side_goes(lab, visit):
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


@pytest.mark.parametrize("width", [340, 1280])
def test_every_page_fits_the_screen_and_loads_only_from_the_coordinator(lab, visit, width):
    job = "a_long_name_" * 6
    lab.job(job, "printf %0500d 0")
    run, change = lab.json("run", job)["id"], lab.json("flag", "set", "firefly/card", "off", "--for", "1h")["id"]
    page, complaints, requests = visit(viewport={"width": width, "height": 700}), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    next_update(page)
    lists = ["/", "/runs", "/scores", "/reports", "/flags", "/changes"]
    for path in [*lists, f"/jobs/{job}", f"/runs/{run}", f"/changes/{change}", "/do/set/firefly/card"]:
        assert page.goto(lab.url(path)).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
    assert complaints == []
    assert [url for url in requests if not url.startswith(lab.url("/"))] == []


def test_prometheus_own_parser_reads_the_metrics(lab):
    lab.job("hello", "true")
    lab.cli("run", "hello")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(lab.url("/metrics")) as reply:
        families = {family.name: family for family in text_string_to_metric_families(reply.read().decode())}
    assert {sample.labels["state"]: sample.value for sample in families["lantern_runs"].samples}["succeeded"] == 1
    assert families["lantern_run_lateness_seconds"].type == "histogram"
    assert all(family.documentation for family in families.values())
