"""The harness keeps the client offline, and fails a conversation that did not take place."""

import os
from unittest.mock import patch

from claude_code import ClientTest, bash, skill
from driver import DriverError


class Harness(ClientTest):
    def test_client_has_its_own_network_and_environment(self) -> None:
        with patch.dict(os.environ, DEVELOPERS_TOKEN="inherited"):
            seen = self.converse(
                None,
                bash("ip -brief link show up"),
                bash('echo "$HOME" "${DEVELOPERS_TOKEN-unset}"'),
                prompt="go",
                install=False,
                settings={"permissions": {"allow": ["Bash"]}},
            )
        links, variables = seen.results
        self.assertEqual([line.split()[0] for line in links.splitlines()], ["lo"])
        self.assertEqual(variables, f"{seen.scratch.home} unset")

    def test_failed_set_up(self) -> None:
        with self.assertRaisesRegex(DriverError, "no-such-file"):
            self.converse(skill("Go."), install=False, set_up=["cat no-such-file", "true"])

    def test_client_that_does_not_start(self) -> None:
        with self.assertRaisesRegex(DriverError, "--no-such-flag"):
            self.converse(skill("Go."), install=False, cli=["--no-such-flag"])

    def test_step_that_was_never_played(self) -> None:
        with self.assertRaisesRegex(AssertionError, "did not finish"):
            self.converse(skill("Go."), None, bash("true"), install=False)
