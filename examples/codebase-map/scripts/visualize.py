"""Writes codebase-map.html: the tree below a folder, largest entries first."""

import html
import sys
import webbrowser
from dataclasses import dataclass, field
from pathlib import Path

OUTPUT = Path("codebase-map.html")
SKIPPED = {".git", ".venv", "__pycache__", "node_modules", "target", OUTPUT.name}
STYLE = """
body { font: 15px/1.6 system-ui, sans-serif; margin: 2rem auto; max-width: 50rem; }
details > :not(summary) { margin-left: 1.2rem; }
summary { cursor: pointer; font-weight: 600; }
span { float: right; font-weight: 400; }
meter { margin-left: 0.6rem; width: 8rem; }
"""


@dataclass
class Node:
    name: str
    size: int
    children: list["Node"] = field(default_factory=list)


def measure(path: Path) -> Node:
    if path.is_symlink() or not path.is_dir():
        return Node(path.name, path.lstat().st_size)
    children = [measure(entry) for entry in path.iterdir() if entry.name not in SKIPPED]
    children.sort(key=lambda child: (-child.size, child.name))
    return Node(path.name + "/", sum(child.size for child in children), children)


def draw(node: Node, total: int) -> str:
    share = f'<meter max="{total}" value="{node.size}"></meter>'
    label = f"{html.escape(node.name)}<span>{node.size:,} bytes{share}</span>"
    if not node.children:
        return f"<div>{label}</div>"
    inside = "\n".join(draw(child, total) for child in node.children)
    state = " open" if node.size == total else ""
    return f"<details{state}><summary>{label}</summary>\n{inside}</details>"


def main() -> None:
    root = measure(Path(sys.argv[1] if len(sys.argv) > 1 else ".").resolve(strict=True))
    title = html.escape(root.name)
    head = f'<!doctype html><meta charset="utf-8"><title>{title}</title><style>{STYLE}</style>'
    OUTPUT.write_text(f"{head}\n{draw(root, root.size)}\n", "utf-8", errors="replace")
    print(f"wrote {OUTPUT}")
    for child in root.children[:5]:
        print(f"{child.size:>12,}  {child.name}")
    webbrowser.open(OUTPUT.absolute().as_uri())


if __name__ == "__main__":
    main()
