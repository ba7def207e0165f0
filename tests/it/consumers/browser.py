"""Uses the console in Chromium, on the data that browser.rs has made. The argument is the daemon's process id.

With SCREENSHOTS set to a folder, it saves a picture of each page there.
"""

import base64
import os
import shutil
import signal
import sys

from openapi_spec_validator import validate
from jsonschema import Draft202012Validator
from playwright.sync_api import expect, sync_playwright

BASE = "http://127.0.0.1:9470"
PATIENCE_MS = 120_000
OPEN_PAGES = ["/", "/lookup", "/?q=www.bad[.]example", "/?q=steel", "/feeds", "/outputs"]
ROLE_PAGES = ["/sightings", "/matches", "/audit"]
VIEWER = {"Authorization": "Basic " + base64.b64encode(b"helpdesk:viewing").decode()}


def open_page(browser, user=None, password=None, **options):
    credentials = {"username": user, "password": password} if user else None
    context = browser.new_context(base_url=BASE, http_credentials=credentials, **options)
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    if user:
        page.goto("/")
        page.get_by_role("link", name="Sign in").click()
        expect(page.locator("header")).to_contain_text(f"Signed in as {user}")
    return page


def pages_hold_only_text_and_fit_every_screen(browser):
    for scheme, width, text_size in [("light", 1280, "100%"), ("dark", 390, "100%"), ("light", 320, "200%")]:
        page = open_page(browser, "security", "operating", color_scheme=scheme, viewport={"width": width, "height": 800})
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: request.url.startswith(BASE) or complaints.append(request.url))
        for number, path in enumerate(OPEN_PAGES + ROLE_PAGES):
            assert page.goto(path).status == 200, path
            page.evaluate("size => document.documentElement.style.fontSize = size", text_size)
            if folder := os.environ.get("SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{width}-{number}.png", full_page=True)
            page.locator("details").evaluate_all("all => all.forEach(details => details.open = true)")
            assert page.evaluate("document.documentElement.scrollWidth") <= width, f"{path} overflows at {width}"
            assert page.title().endswith("iocsync"), path
            assert page.locator("img, main a[href^='//'], main a[href^='http']").count() == 0, path
            assert page.locator("script").count() == (path == "/"), path
            assert "\u202e" not in page.content(), path
        assert complaints == [], complaints
    for path in ["/", "/?q=bad.example", "/feeds", "/matches", "/audit"]:
        page.goto(path)
        expect(page.locator("main")).to_contain_text("<img src=x")


def a_visitor_without_a_role_sees_no_person_or_machine(browser):
    page = open_page(browser, java_script_enabled=False)
    for path in OPEN_PAGES:
        assert page.goto(path).status == 200, path
        assert "10.0.0." not in page.content() and "paused by root" not in page.content(), path
        assert page.locator("form[action^='/actions'], a[href='/audit']").count() == 0, path
    for path in ROLE_PAGES:
        assert page.request.get(path).status == 401, path


def a_viewer_looks_up_pages_and_filters_by_keyboard(browser):
    page = open_page(browser, "helpdesk", "viewing", java_script_enabled=False)
    for key in ["Tab", "Tab", "Tab"]:
        page.keyboard.press(key)
    page.keyboard.type("hxxp://www.bad[.]example/x")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict h2")).to_have_text("Not blocked")
    expect(page.get_by_role("searchbox")).to_have_value("hxxp://www.bad[.]example/x")
    assert page.locator("form[action^='/actions']").count() == 0

    page.get_by_label("Paste up to").fill("bad[.]example, 192.0.2.1\n<b>")
    page.get_by_role("button", name="Look up all").click()
    expect(page.locator(".verdict h2")).to_have_text(["Blocked", "Not blocked", "Not understood"])
    expect(page.locator("main")).to_contain_text("10.0.0.")

    page.get_by_role("link", name="Sightings").click()
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(10)
    page.get_by_label("Show only rows").fill("10.0.0.42")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)

    page.get_by_role("link", name="Outputs").click()
    expect(page.locator("#list")).to_contain_text(f"{BASE}/lists/list")
    expect(page.locator("#siem")).to_contain_text("What to do")


def act(page, path, scope, label, outcome):
    page.goto(path)
    form = page.locator(scope).locator("details", has=page.get_by_text(label, exact=True))
    form.locator("summary").click()
    form.get_by_label("Reason").fill(f"<img src=x> {label}")
    form.get_by_role("button").click()
    expect(page.locator("main")).to_contain_text(outcome)


def an_operator_takes_each_action_and_is_named_in_the_audit_trail(browser):
    page = open_page(browser, "security", "operating", java_script_enabled=False)
    listed = lambda: page.request.get("/lists/list").text().split()
    act(page, "/?q=bad.example", "main", "Allow", "unblocked in list")
    assert "bad.example" not in listed()
    page.get_by_role("link", name="Look the value up again").click()
    expect(page.locator(".verdict")).to_contain_text("is allowed until")
    act(page, "/?q=bad.example", "main", "Remove the allowance", "is no longer allowed")
    act(page, "/?q=192.0.2.9", "main", "Block", "It is now in list")
    assert {"bad.example", "192.0.2.9"} <= set(listed())
    act(page, "/?q=192.0.2.9", "main", "Remove the block", "No list has it any more")
    act(page, "/feeds", "#own", "Approve", "remove ipv4:203.0.113.")
    assert len(listed()) == 6
    act(page, "/feeds", "#own", "Roll back the last change", "rolled back and paused")
    assert len(listed()) == 41
    act(page, "/outputs", "#list", "Pause", "sink list is paused")
    act(page, "/outputs", "#list", "Resume", "sink list is resumed")
    page.goto("/audit?filter=security")
    expect(page.locator("tbody tr")).to_have_count(8)
    expect(page.locator("tbody tr").first).to_contain_text("<img src=x> Resume")

    # Another origin posts the same form, and the browser adds the operator's password.
    forged = f"<form method=post action={BASE}/actions/allow><input name=target value=bad.example><input name=reason value=x><button>Go"
    page.route("http://127.0.0.1:9471/", lambda route: route.fulfill(content_type="text/html", body=forged))
    page.goto("http://127.0.0.1:9471/")
    page.get_by_role("button").click()
    expect(page.locator("main")).to_contain_text("Another site sent this request")
    assert "bad.example" in listed()


def the_api_matches_its_description(browser):
    api = browser.new_context(base_url=BASE).request
    description = api.get("/api/v1/openapi.json").json()
    validate(description)
    for path, methods in description["paths"].items():
        if "get" in methods:
            schema = methods["get"]["responses"]["200"]["content"]["application/json"]["schema"]
            answer = api.get(f"/api/v1{path}?q=bad.example%0Aother.example", headers=VIEWER).json()
            assert answer and (isinstance(answer, list) or answer.get("rows") != []), path
            Draft202012Validator({**schema, "components": description["components"]}).validate(answer)
        else:
            assert api.post(f"/api/v1{path}").status == 401, path


def the_overview_says_when_the_daemon_is_gone_and_recovers(browser, daemon):
    page = open_page(browser)
    page.clock.install()
    page.goto("/")
    warning = page.get_by_role("alert")
    assert not warning.is_visible()
    page.context.set_offline(True)
    page.clock.run_for(10_000)
    expect(warning).to_contain_text("Cannot reach iocsync")
    page.context.set_offline(False)
    page.clock.run_for(10_000)
    expect(warning).to_be_hidden()
    os.kill(daemon, signal.SIGTERM)
    expect(warning).to_be_visible()


expect.set_options(timeout=PATIENCE_MS)
with sync_playwright() as playwright:
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    pages_hold_only_text_and_fit_every_screen(chromium)
    a_visitor_without_a_role_sees_no_person_or_machine(chromium)
    a_viewer_looks_up_pages_and_filters_by_keyboard(chromium)
    the_api_matches_its_description(chromium)
    an_operator_takes_each_action_and_is_named_in_the_audit_trail(chromium)
    the_overview_says_when_the_daemon_is_gone_and_recovers(chromium, int(sys.argv[1]))
print("passed")
