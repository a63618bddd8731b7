"""Generated skills render to the same text in the real client and in skillcage.

`GENERATED_SKILLS=300` makes it the long run.
"""

import os
import random

from claude_code import ClientTest, skill

ARGUMENTS = "one 'two words'"
AROUND = [
    *["", " ", " ", "\n", "\n", "\n\n", "\t", "\u00a0", "x", "(", "\\", "!", "> ", "- ", "é"],
    *["`code` ", "`` ", "\n```\n", "\n~~~\n", "<!-- ", " -->", "\n---\n"],
    *["$0", "$1", "$2", "$ARGUMENTS", "$ARGUMENTS[1]", "$first", "$firsts", "\\$0", "$"],
]
INJECTIONS = [
    "!`echo {}`",
    "!` echo {} `",
    "!`echo {}\necho more`",
    "!`printf '\\n  {}\\n\\n'`",
    "!`echo {} >&2`",
    "!`echo {} $0`",
    "! `echo {}`",
    "`!`echo {}``",
    "```!\necho {}\n```",
    "```! echo {}```",
]


def generate(seed: int) -> str:
    """Each command differs, since the client puts output at the first look-alike text."""
    draw = random.Random(seed)
    parts = [
        "".join(draw.choices(AROUND, k=2)) + draw.choice(INJECTIONS).format(f"n{number}") + "\n"
        for number in range(5)
    ]
    return skill("".join(parts) + "End.", "allowed-tools: Bash", "arguments: first")


class Generated(ClientTest):
    def test_same_text_as_the_client(self) -> None:
        rendered = 0
        for seed in range(int(os.environ.get("GENERATED_SKILLS", "6"))):
            text = generate(seed)
            with self.subTest(seed=seed, skill=text):
                seen = self.converse(
                    text, install=False, prompt=f"/probe {ARGUMENTS}", reaches_model=None
                )
                ours = seen.run("skillcage", "render", "probe", "--arguments", ARGUMENTS)
                self.assertEqual(ours.stdout.strip(), seen.rendered.strip(), ours.stderr)
                rendered += bool(seen.rendered)
        self.assertGreater(rendered, 0)
