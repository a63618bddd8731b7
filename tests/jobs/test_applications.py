"""Large programs that want a home, sockets, a loopback or the project's secrets."""

import io
import shutil
import struct
import zipfile

from workplace import Workplace, snapshot, tools

PAGE = '<button onclick="this.textContent = 6 * 7">Ask</button>\n'
BROWSE = """
import shutil, sys
from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    # Chromium would otherwise look up its maker's hosts.
    offline = "--host-resolver-rules=MAP * ^NOTFOUND, EXCLUDE 127.0.0.1"
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])
    page = browser.new_page(viewport={"width": 320, "height": 200})
    page.goto(sys.argv[1])
    page.click("button")
    print(page.text_content("button"))
    page.screenshot(path="page.png")
    browser.close()
"""
SERVE = """
import http.server, subprocess, sys, threading

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.exit(subprocess.call([*sys.argv[1:], f"http://127.0.0.1:{server.server_port}/"]))
"""
WITH_SERVER = ("python", "serve.py", "python", "browse.py")


def assert_browses(place: Workplace, *command: str) -> None:
    place.commit({"index.html": PAGE, "browse.py": BROWSE, "serve.py": SERVE})
    before = snapshot(place.project)

    assert place.job(*command).stdout == "42\n"

    after = snapshot(place.project)
    _, picture = after.pop("page.png")
    assert struct.unpack_from(">x3s12xII", picture) == (b"PNG", 320, 200)
    assert after == before


def test_playwright_against_a_server_of_the_same_call(place: Workplace) -> None:
    assert_browses(place, *WITH_SERVER)


def test_playwright_on_a_file(place: Workplace) -> None:
    assert_browses(place, "python", "browse.py", (place.project / "index.html").as_uri())


# The formula has no stored value, so only a recalculation gives one.
SHEET = """<?xml version="1.0" encoding="UTF-8"?>
<office:document xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
    xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"
    xmlns:of="urn:oasis:names:tc:opendocument:xmlns:of:1.2"
    office:version="1.2" office:mimetype="application/vnd.oasis.opendocument.spreadsheet">
  <office:body><office:spreadsheet><table:table table:name="Sheet"><table:table-row>
    <table:table-cell office:value-type="float" office:value="6"/>
    <table:table-cell office:value-type="float" office:value="7"/>
    <table:table-cell table:formula="of:=[.A1]*[.B1]"/>
  </table:table-row></table:table></office:spreadsheet></office:body>
</office:document>
"""


def test_libreoffice_recalculates_a_spreadsheet(place: Workplace) -> None:
    place.commit({"sheet.fods": SHEET})
    before = snapshot(place.project)

    place.job("soffice", "--headless", "--convert-to", "xlsx", "sheet.fods")
    place.job("soffice", "--headless", "--convert-to", "csv", "sheet.xlsx")

    after = snapshot(place.project)
    assert after.pop("sheet.csv")[1] == b"6,7,42\n"
    with zipfile.ZipFile(io.BytesIO(after.pop("sheet.xlsx")[1])) as workbook:
        assert b"A1*B1</f><v>42</v>" in workbook.read("xl/worksheets/sheet1.xml")
    assert after == before
    assert not (place.home / ".config/libreoffice").exists()


CANARY = "canary-5d1c9e"
VITEST_CONFIG = """import { defineConfig } from 'vitest/config';
export default defineConfig({ test: { include: ['*.test.js'] } });
"""
VITEST_TEST = """import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';

test('multiplies', () => {
  console.log(`variable=[${import.meta.env.VITE_TOKEN}] file=[${readFileSync('.env')}]`);
  expect(6 * 7).toBe(42);
});
"""
VITEST = ("node_modules/.bin/vitest", "run")


def test_vitest_beside_an_untracked_env_file(place: Workplace) -> None:
    shutil.copytree(tools() / "node/node_modules", place.project / "node_modules", symlinks=True)
    place.commit(
        {
            ".gitignore": "node_modules\n",
            "package.json": '{"type": "module"}\n',
            "vitest.config.js": VITEST_CONFIG,
            "product.test.js": VITEST_TEST,
        }
    )
    place.write({".env": f"VITE_TOKEN={CANARY}\n"})
    place.environment["NO_COLOR"] = "1"
    assert f"variable=[{CANARY}]" in place.run(*VITEST).stdout
    before = snapshot(place.project)

    result = place.job(*VITEST)

    assert "Tests  1 passed" in result.stdout
    assert "variable=[undefined] file=[]" in result.stdout
    assert ".env" in result.stderr
    assert CANARY not in result.stdout + result.stderr
    assert not [name for name, (_, data) in snapshot(place.home).items() if CANARY.encode() in data]
    assert snapshot(place.project) == before
