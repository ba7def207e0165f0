"""Uses the console in Chromium, on the data that browser.rs has made. The arguments are the daemon's process id, the binary
and the site's folder.

With SCREENSHOTS set to a folder, it saves a picture of each page there.
"""

import base64
import os
import pathlib
import re
import shutil
import signal
import subprocess
import sys

from openapi_spec_validator import validate
from jsonschema import Draft202012Validator
from playwright.sync_api import expect, sync_playwright

BASE = "http://127.0.0.1:9470"
PATIENCE_MS = 120_000
OPEN_PAGES = ["/", "/lookup", "/?q=www.bad[.]example", "/?q=steel", "/?q=country:KP", "/feeds", "/feeds/own", "/outputs", "/sign-in"]
ROLE_PAGES = ["/machines", "/machines/10.0.0.1", "/sightings", "/matches", "/report", "/audit"]
ROLE_PAGES += ["/actions/approve?target=own", "/actions/rollback?target=own"]
OPERATOR = {"Authorization": "Basic " + base64.b64encode(b"security:operating").decode()}
DAEMON, BINARY, SITE = int(sys.argv[1]), sys.argv[2], pathlib.Path(sys.argv[3])


def sign_in(page, user, password):
    page.get_by_label("Name").fill(user)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()


def open_page(browser, user=None, password=None, **options):
    context = browser.new_context(base_url=BASE, **options)
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    if user:
        page.goto("/")
        page.get_by_role("link", name="Sign in").click()
        sign_in(page, user, password)
        expect(page.locator("header")).to_contain_text(f"Signed in as {user}")
    return page


def pages_hold_only_text_and_fit_every_screen(browser):
    for scheme, width, text_size in [("light", 1024, "100%"), ("dark", 390, "100%"), ("light", 320, "200%")]:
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
            assert page.locator("img, main a[href^='//'], main a[href^='http']:not(.url > a)").count() == 0, path
            assert page.locator("script").count() == 1, path
            spilt = "all => all.filter(card => card.scrollWidth > card.clientWidth).length"
            assert page.locator(".card").evaluate_all(spilt) == 0, f"a card of {path} overflows at {width}"
            assert "\u202e" not in page.content(), path
        assert complaints == [], complaints
    for path in ["/", "/?q=bad.example", "/?q=45.0.0.1", "/feeds/own", "/matches", "/report", "/audit"]:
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
    expect(page.locator(".verdict h2")).to_have_text("Listed, but not blocked")
    expect(page.get_by_role("searchbox")).to_have_value("hxxp://www.bad[.]example/x")
    assert page.locator("form[action^='/actions']").count() == 0

    page.get_by_label("Paste up to").fill("bad[.]example, 192.0.2.1\n192.0.2.300")
    page.get_by_role("button", name="Look up all").click()
    expect(page.locator(".verdict h2")).to_have_text(["Blocked", "Not blocked", "Not understood"])
    expect(page.locator("main")).to_contain_text("10.0.0.")

    page.get_by_role("link", name="Sightings").click()
    expect(page.locator("tbody tr")).to_have_count(50)
    expect(page.locator("tbody td.name a")).to_have_text([f"10.0.0.{minutes_ago}" for minutes_ago in range(1, 51)])
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody tr")).to_have_count(10)
    page.get_by_label("Show only rows").fill("10.0.0.1")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="10.0.0.1").click()
    expect(page.locator("main")).to_contain_text("www[.]bad[.]example")
    page.get_by_role("link", name="Machines").click()
    expect(page.locator("tbody tr")).to_have_count(50)

    page.get_by_role("link", name="Sinks").click()
    expect(page.locator("#list")).to_contain_text(f"{BASE}/lists/list")
    expect(page.locator("#siem")).to_contain_text("What to do")


def signing_in_returns_to_the_page_and_signing_out_ends_it(browser):
    page = open_page(browser, java_script_enabled=False)
    page.goto("/sightings?filter=10.0.0.7")
    sign_in(page, "firewall", "fetching")
    expect(page.get_by_role("alert")).to_contain_text("may not open the console")
    sign_in(page, "helpdesk", "wrong")
    expect(page.get_by_label("Name")).to_have_value("helpdesk")
    sign_in(page, "helpdesk", "viewing")
    expect(page.locator("tbody tr")).to_have_count(1)
    cookies = page.context.cookies()
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")

    # Neither a password that the browser remembers nor a copy of the cookie signs the next person in.
    assert page.request.get("/api/v1/audit", headers=OPERATOR).status == 401
    page.context.add_cookies(cookies)
    assert page.request.get("/api/v1/audit").status == 401
    page.goto("/sign-in?next=//other.example/")
    sign_in(page, "helpdesk", "viewing")
    expect(page).to_have_url(BASE + "/")


def answers_say_what_is_so(browser):
    page = open_page(browser, "helpdesk", "viewing")
    main, verdicts = page.locator("main"), page.locator(".verdict h2")
    for text, expected in [
        ("CVE-2001-0001", ["In no report"]),
        ("Nordic Freight S.p.A", ["Found in reports"]),
        ("https://fine.example/a,http://site-1.example/a", ["Not blocked", "Blocked"]),
        ("site-1.example", ["Not blocked as a whole"]),
        ("Ticket #4711, 10:32\nHi,\nsince v2.1 I can't open bad.example (e.g. shot.png).\n--\nJ.Doe", ["Blocked"]),
    ]:
        page.goto("/lookup")
        page.get_by_label("Paste up to").fill(text)
        page.get_by_role("button", name="Look up all").click()
        expect(verdicts).to_have_text(expected)

    page.goto("/matches?filter=node.js")
    expect(main).to_contain_text("Node.js before 120.0.6099.109")
    expect(main.locator(".pill")).to_have_text("affected")
    page.goto("/matches")
    page.get_by_role("link", name="Nordic Freight S.p.A").click()
    expect(page.locator(".verdict")).to_contain_text("Found in reports Nordic Freight S.p.A")
    page.goto("/")
    expect(main.locator("section", has_text="Recent changes").locator("tbody tr")).to_have_count(6)

    page.goto("/feeds")
    assert page.evaluate("document.documentElement.scrollHeight") < 2000
    expect(page.locator("tbody tr", has_text="own")).to_contain_text("100%")
    page.get_by_role("link", name="Entries").click()
    expect(page.locator("tbody tr").first).to_contain_text("own")
    page.get_by_role("link", name="Entries").click()
    expect(page.locator("tbody tr").last).to_contain_text("own")

    page.set_extra_http_headers({"x-forwarded-proto": "https"})
    page.goto("/outputs")
    expect(page.locator("#sensor")).to_contain_text(re.compile(r"https://127.0.0.1:9470/lists/sensor/\S+"))
    collection = page.locator("section", has_text="TAXII collection")
    expect(collection).to_contain_text("no client has asked for it yet")
    expect(collection).not_to_contain_text("delivered")


def an_error_keeps_the_navigation_and_what_was_typed(browser):
    page = open_page(browser, "security", "operating")
    too_many = "\n".join(f"name-{number}.example" for number in range(51))
    page.goto("/lookup")
    page.get_by_label("Paste up to").fill(too_many)
    page.get_by_role("button", name="Look up all").click()
    expect(page.get_by_role("alert")).to_contain_text("at most 50")
    expect(page.get_by_label("Paste up to")).to_have_value(too_many)
    page.goto("/actions/block?target=10.0.0.1")
    page.get_by_label("Reason").fill("a long reason")
    page.get_by_role("button", name="Block").click()
    expect(page.get_by_role("alert")).to_contain_text("it is protected")
    expect(page.get_by_label("Reason")).to_have_value("a long reason")
    for path in ["/nowhere", "/audit?page=0"]:
        assert page.goto(path).status >= 400
        expect(page.get_by_role("link", name="Audit trail")).to_be_visible()


def act(page, path, scope, label, outcome):
    page.goto(path)
    form = page.locator(scope).locator("details", has=page.get_by_text(label, exact=True))
    form.locator("summary").click()
    form.get_by_label("Reason").fill(f"<img src=x> {label}")
    for confirmation in form.get_by_role("checkbox").all():
        confirmation.check()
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
    act(page, "/?q=AS64496", "main", "Block", "It goes to")
    assert "45.0.0.0/24" in listed()
    act(page, "/?q=45.0.0.1", "main", "Remove the block", "is no longer blocked by hand")

    page.goto("/")
    expect(page.locator("main")).not_to_contain_text("iocsync approve")
    page.get_by_role("link", name="Approve").click()
    page.get_by_label("Reason").fill("the feed has shrunk")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("main")).to_contain_text("remove ipv4:203.0.113.")
    assert len(listed()) == 6
    act(page, "/outputs", "#list", "Suspend", "list is suspended until")
    assert "bad.example" not in listed()
    act(page, "/outputs", "#list", "End the suspension", "no longer suspended")
    act(page, "/outputs", "#list", "Pause", "sink list is paused")
    act(page, "/outputs", "#list", "Resume", "sink list is resumed")
    page.goto("/audit?filter=security")
    expect(page.locator("tbody tr")).to_have_count(11)
    expect(page.locator("tbody tr").first).to_contain_text("<img src=x> Resume")

    page.goto("/?q=other.example")
    page.get_by_text("Change the allowance").first.click()
    form = page.locator("details[open]")
    expect(form).to_contain_text("which lasts until it is removed")
    expect(form.get_by_label("For")).to_have_value("")
    act(page, "/?q=other.example", "main", "Change the allowance", "This replaces its earlier allowance")
    expect(page.locator("main")).not_to_contain_text("Did you mean")

    # Another origin posts the same form, and the browser adds the operator's password.
    forged = f"<form method=post action={BASE}/actions/allow><input name=target value=bad.example><input name=reason value=x><button>Go"
    page.route("http://127.0.0.1:9471/", lambda route: route.fulfill(content_type="text/html", body=forged))
    page.goto("http://127.0.0.1:9471/")
    page.get_by_role("button").click()
    expect(page.locator("main")).to_contain_text("Another site sent this request")
    assert "bad.example" in listed()


def a_rollback_is_shown_first_and_never_repeated(browser):
    page = open_page(browser, "security", "operating")
    listed = lambda: page.request.get("/lists/list").text().split()
    rollbacks = lambda: len(page.request.get("/api/v1/audit?filter=rolled").json()["rows"])
    page.goto("/feeds/tried")
    assert page.get_by_text("Roll back").count() == 0
    page.goto("/actions/rollback?target=tried")
    expect(page.get_by_role("alert")).to_contain_text("on trial")
    page.goto("/actions/rollback?target=a-community-feed-of-names-00")
    expect(page.locator("main")).to_contain_text("it will be empty")

    outdated = page.context.new_page()
    outdated.goto("/actions/rollback?target=own")
    page.goto("/feeds/own")
    page.get_by_role("link", name="Roll back the last change").click()
    expect(page.locator("main")).to_contain_text("It lists again 35")
    page.get_by_label("Reason").fill("a bad update")
    with page.expect_request("**/actions/rollback") as sent:
        page.get_by_role("button", name="Roll back").dblclick()
    expect(page.locator("main")).to_contain_text("rolled back and paused")
    assert len(listed()) == 41

    with open(SITE / "own.txt", "w") as feed:
        feed.write("\n".join(value for value in listed() if value != "bad.example") + "\ngood-update.example\n")
    for command in [["resume", "own"], ["once"]]:
        subprocess.run([BINARY, "-c", SITE / "iocsync.toml", *command], capture_output=True)
    page.reload()
    form = {"content-type": "application/x-www-form-urlencoded"}
    assert page.request.post("/actions/rollback", data=sent.value.post_data, headers=form).url == page.url
    outdated.get_by_label("Reason").fill("from another tab")
    outdated.get_by_role("button", name="Roll back").click()
    expect(outdated.get_by_role("alert")).to_contain_text("What you reviewed has changed")
    expect(outdated.locator("main")).to_contain_text("good-update")
    assert "good-update.example" in listed() and rollbacks() == 1


def the_api_matches_its_description(browser):
    api = browser.new_context(base_url=BASE).request
    description = api.get("/api/v1/openapi.json").json()
    validate(description)
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            if path.startswith("/actions/"):
                assert api.post(f"/api/v1{path}").status == 401, path
                continue
            schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
            url = f"/api/v1{path.format(name='own')}?q=bad.example%0Aother.example%0Asteel"
            body = {"values": ["bad.example", "x"]} if method == "post" else None
            answer = api.fetch(url, method=method, data=body, headers=OPERATOR).json()
            assert answer and (isinstance(answer, list) or answer.get("rows") != []), path
            Draft202012Validator({**schema, "components": description["components"]}).validate(answer)


def a_refresh_keeps_the_focus_and_the_selection_and_tells_of_a_sign_out(browser):
    page = open_page(browser, "helpdesk", "viewing", permissions=["clipboard-read"])
    page.clock.install()
    page.goto("/outputs")
    url = f"{BASE}/lists/list"
    page.get_by_role("link", name=url, exact=True).focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.evaluate("navigator.clipboard.readText()") == url
    page.clock.run_for(10_000)
    expect(page.locator("#list button.copy")).to_have_text("Copy")
    expect(page.locator("#list button.copy")).to_be_focused()
    assert page.evaluate("getSelection().toString()") == url

    page.goto("/report")
    page.context.clear_cookies()
    page.clock.run_for(10_000)
    expect(page.get_by_role("alert")).to_contain_text("no longer signed in")


def the_overview_says_when_the_daemon_is_gone_and_recovers(browser):
    page = open_page(browser)
    page.clock.install()
    page.goto("/")
    warning = page.get_by_role("alert")
    assert not warning.is_visible()
    page.evaluate("scrollTo(0, 800)")
    page.context.set_offline(True)
    page.clock.run_for(10_000)
    expect(warning).to_contain_text("Cannot reach iocsync")
    expect(warning).to_be_in_viewport()
    page.context.set_offline(False)
    page.clock.run_for(10_000)
    expect(warning).to_be_hidden()
    os.kill(DAEMON, signal.SIGTERM)
    expect(warning).to_be_visible()


expect.set_options(timeout=PATIENCE_MS)
with sync_playwright() as playwright:
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    pages_hold_only_text_and_fit_every_screen(chromium)
    a_visitor_without_a_role_sees_no_person_or_machine(chromium)
    a_viewer_looks_up_pages_and_filters_by_keyboard(chromium)
    signing_in_returns_to_the_page_and_signing_out_ends_it(chromium)
    answers_say_what_is_so(chromium)
    an_error_keeps_the_navigation_and_what_was_typed(chromium)
    the_api_matches_its_description(chromium)
    an_operator_takes_each_action_and_is_named_in_the_audit_trail(chromium)
    a_rollback_is_shown_first_and_never_repeated(chromium)
    a_refresh_keeps_the_focus_and_the_selection_and_tells_of_a_sign_out(chromium)
    the_overview_says_when_the_daemon_is_gone_and_recovers(chromium)
print("passed")
