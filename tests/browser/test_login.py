"""Logging in and out."""

from playwright.sync_api import expect


def test_a_link_opened_from_elsewhere_logs_in_until_logging_out(lab, visit):
    page = visit(None)
    page.goto(f"data:text/html,<a href='{lab.cli('dashboard')}'>open</a>")
    page.get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Nothing needs you")
    assert (page.url, page.evaluate("document.cookie")) == (lab.url("/"), "")
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Log in")


def test_a_copy_of_the_cookie_ends_at_logout_and_other_logins_stay(lab, visit):
    page, other, copy = visit(), visit(), visit(None)
    copy.context.add_cookies(page.context.cookies())
    assert copy.goto(lab.url("/runs")).ok
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Log in")
    lab.stop("lantern")
    lab.start("lantern")
    assert (copy.reload().status, other.reload().status) == (401, 200)


def test_logging_in_leads_once_to_the_page_that_was_asked_for(lab, visit):
    page = visit(None)
    for asked, reached in [("/runs?state=failed", "/runs?state=failed"), (None, "/"), ("//other.example/", "/")]:
        if asked:
            page.context.clear_cookies()
            assert page.goto(lab.url(asked)).status == 401
        page.goto(lab.cli("dashboard"))
        assert page.url == lab.url(reached)
