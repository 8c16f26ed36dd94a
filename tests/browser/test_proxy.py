"""The dashboard behind nginx with HTTPS, set up as the manual says."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from lab import PROXY_HOST, free_ports, gate, wait_for

MANUAL = Path(__file__).parents[2] / "docs" / "dashboard.md"


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def proxy(lab, tmp_path):
    """The proxy's address. Its logs are in `tmp_path`."""
    [port] = free_ports(1)
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "bench.key"]
    certify = ["openssl", "req", "-x509", *key, "-subj", f"/CN={PROXY_HOST}", "-out", "bench.crt"]
    subprocess.run(certify, cwd=tmp_path, check=True, capture_output=True)
    server = MANUAL.read_text().split("```nginx")[1].split("```")[0]
    for theirs, ours in [("443", f"127.0.0.1:{port}"), ("127.0.0.1:7421", lab.web), ("/etc/ssl/lantern/", "")]:
        server = server.replace(f" {theirs}", f" {ours}").replace(f"//{theirs}", f"//{ours}")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    frame = "daemon off; master_process off; pid nginx.pid; error_log error.log; events {}"
    (tmp_path / "nginx.conf").write_text(f"{frame} http {{ access_log access.log; {folders} {server} }}")
    settings = lab.bench / "lantern.toml"
    settings.write_text(f"web_hosts = ['{PROXY_HOST}']\n{settings.read_text()}")
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    nginx = subprocess.Popen([program, "-p", tmp_path, "-e", "error.log", "-c", "nginx.conf"])
    try:
        wait_for("nginx", lambda: nginx.poll() is not None or listens(port))
        assert nginx.poll() is None, (tmp_path / "error.log").read_text()
        yield f"https://{PROXY_HOST}:{port}"
    finally:
        nginx.terminate()
        nginx.wait()


def test_an_operator_logs_in_runs_a_job_and_follows_its_log_over_https(lab, visit, proxy, tmp_path):
    lab.job("talker", f"echo first; {gate('go')}; echo second; echo kept > $LANTERN_OUT/a.txt")
    page, requests = visit(None, ignore_https_errors=True), []
    page.on("request", lambda request: requests.append(request.url))
    wait_for("the name to be taken in", lambda: page.goto(f"{proxy}/do/run/talker").status == 401)
    link = lab.cli("dashboard").replace(lab.url(""), proxy)
    page.goto(link)
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.locator("#log")).to_have_text("first")

    (lab.bench / "go").touch()
    expect(page.locator("#log")).to_have_text("first second")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download a.txt").click()
    assert download.value.path().read_text() == "kept\n"
    assert page.goto(f"{proxy}/metrics").status == 404

    page.goto(f"{proxy}/runs")
    lab.stop("lantern")
    expect(page.get_by_role("alert")).to_contain_text("Not live: the coordinator cannot be reached (502)")
    assert page.goto(link).status == 502
    assert [url for url in requests if not url.startswith(proxy)] == []
    logs = (tmp_path / "access.log").read_text() + (tmp_path / "error.log").read_text()
    assert "POST /do/run/talker" in logs
    assert link.split("ticket=")[1] not in logs
