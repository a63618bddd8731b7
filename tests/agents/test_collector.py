"""The audit log reaches the official OTLP receiver, which `otel-tui` embeds and shows."""

import json
import os

from claude_code import PRIVATE_ETC, ClientTest, bash, skill

ADDRESS = "127.0.0.1:4318"
POLICY = f"version: 1\notlp: {{endpoint: 'http://{ADDRESS}'}}\n"
# The conversation has its own loopback and ends every process, so the ports are free.
OUTAGE = f"""#!/bin/bash
set -eu
screen() {{ tmux -f /dev/null -S <ROOT>/tmux "$@"; }}
eventually() {{
    for _ in $(seq 600); do "$@" && return; sleep 0.1; done
    screen capture-pane -p >&2
    exit 1
}}
shows() {{ screen capture-pane -p > <ROOT>/shown; grep -qF "$1" <ROOT>/shown; }}
shows_logs() {{ shows 'Logs (' || {{ screen send-keys Tab; sleep 0.5; false; }}; }}
shows_all() {{ for hash in $(cat <ROOT>/hashes); do shows "$hash" || return; done; }}

"$1" -p /probe > <ROOT>/said
skillcage audit send 2> <ROOT>/refusal || true
skillcage doctor --format json > <ROOT>/before || true

screen new-session -d -x 4000 -y 80 "$2" --host 127.0.0.1 --disable-internal-metrics
eventually curl -s -o /dev/null {ADDRESS}
skillcage audit send
skillcage doctor --format json > <ROOT>/after || true
grep -o '"hash":"[^"]*"' ~/.local/state/skillcage/audit.jsonl > <ROOT>/hashes
eventually shows_logs
eventually shows_all
"""


class Collector(ClientTest):
    def test_an_outage_stops_no_work_and_loses_no_record(self) -> None:
        programs = f"{os.environ['SKILLCAGE_CLIENT']} {os.environ['SKILLCAGE_COLLECTOR']}"
        seen = self.converse(
            skill("!`echo injected-$((6 * 7))`", "allowed-tools: Bash"),
            bash("echo called-$((6 * 7))"),
            files={"<ROOT>/policy.yaml": POLICY, "<ROOT>/outage": OUTAGE},
            set_up=[
                *PRIVATE_ETC,
                "install -D -m 644 <ROOT>/policy.yaml /etc/skillcage/policy.yaml",
            ],
            shell_line=f"<ROOT>/outage {programs}",
        )
        self.assertEqual((seen.rendered.strip(), seen.results), ("injected-42", ["called-42"]))
        self.assertIn(ADDRESS, (seen.root / "refusal").read_text())

        records = (seen.scratch.home / ".local/state/skillcage/audit.jsonl").read_text()
        self.assertTrue("echo injected" in records and "echo called" in records)
        unsent = [
            json.loads((seen.root / name).read_text())["unsent_records"]
            for name in ("before", "after")
        ]
        self.assertTrue(unsent[0] > 0 and unsent[1] == 0, (unsent, seen.error))
        shown = (seen.root / "shown").read_text()
        # The viewer takes square brackets for its own markup, so it does not show a record whole.
        for record in records.splitlines():
            self.assertIn(json.loads(record)["hash"], shown)
        self.assertIn("echo called", shown)
