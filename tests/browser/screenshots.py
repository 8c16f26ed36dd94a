"""Saves a picture of each kind of page, on a desktop and a phone, in light and dark.

Usage: screenshots.py LOGIN_LINK FOLDER [PATH]...
"""

import sys
from pathlib import Path
from urllib.parse import urljoin

from playwright.sync_api import Page, ViewportSize, sync_playwright

from lab import chromium

SCREENS = {"desktop": ViewportSize(width=1280, height=800), "phone": ViewportSize(width=390, height=800)}
LISTS = ["/", "/jobs", "/runs", "/scores", "/experiments", "/reports", "/flags", "/changes"]
# On which page to find the first link that starts how.
LINKED = [("/", "/jobs/"), ("/runs", "/runs/"), ("/changes", "/changes/"), ("/flags", "/do/set/")]


def each_kind_of_page(page: Page, link: str) -> list[str]:
    paths = list(LISTS)
    for source, start in LINKED:
        page.goto(urljoin(link, source))
        paths += [found.get_attribute("href") or "/" for found in page.locator(f"a[href^='{start}']").all()[:1]]
    return paths


def main(link: str, folder: str, *paths: str) -> None:
    with sync_playwright() as playwright:
        page = chromium(playwright).new_page()
        page.goto(link)
        for path in paths or each_kind_of_page(page, link):
            page.goto(urljoin(link, path))
            name = path.strip("/").replace("/", "-") or "overview"
            for screen, size in SCREENS.items():
                page.set_viewport_size(size)
                for scheme in ("light", "dark"):
                    page.emulate_media(color_scheme="light" if scheme == "light" else "dark")
                    page.screenshot(path=Path(folder) / f"{name}.{screen}.{scheme}.png", full_page=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
