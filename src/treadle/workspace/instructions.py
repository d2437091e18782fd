"""What a project tells the model: its AGENTS.md files, and the Agent Skills on offer. All of it is plain text."""

import os
import re
from pathlib import Path

from treadle.core.text import one_line, well_formed
from treadle.workspace.repository import repository_root

_MOST_CHARACTERS = 64_000  # of all AGENTS.md files together
_MOST_SKILLS = 100
_LONGEST_FRONT_MATTER = 8_000
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*$", re.DOTALL | re.MULTILINE)


def project_instructions(folder: Path) -> str:
    """Text to append to the system prompt for work in this folder. Empty if there is nothing to say."""
    folder = folder.resolve()
    root = repository_root(folder) or folder
    nearest_first = [place for place in (folder, *folder.parents) if place.is_relative_to(root)]
    return well_formed("\n\n".join(filter(None, (_agents_files(nearest_first, root), _skills(nearest_first, root)))))


def _agents_files(nearest_first: list[Path], root: Path) -> str:
    sections: list[str] = []
    room = _MOST_CHARACTERS
    for place in nearest_first:
        path = place / "AGENTS.md"
        text = _read(path, room + 1, inside=root)
        if text.strip():
            rest = "\n[The file goes on. Read the rest yourself.]" if len(text) > room else ""
            sections.insert(0, f'<instructions path="{path}">\n{text[:room].strip()}{rest}\n</instructions>')
            room = max(room - len(text), 0)
    heading = "The project gives these instructions. Where they differ, the later file holds."
    return "\n\n".join([heading, *sections]) if sections else ""


def _skills(nearest_first: list[Path], root: Path) -> str:
    """A nearer skill hides one of the same name further up. The user's own come last, and may be links to anywhere."""
    shelves: list[tuple[Path, Path | None]] = [(place, root) for place in nearest_first]
    lines: dict[str, str] = {}
    for place, inside in [*shelves, (Path(os.path.expanduser("~")), None)]:
        for path in sorted((place / ".agents" / "skills").glob("*/SKILL.md"))[:_MOST_SKILLS]:
            fields = _front_matter(_read(path, _LONGEST_FRONT_MATTER, inside))
            name = one_line(fields.get("name") or path.parent.name, 64)
            if description := one_line(fields.get("description", ""), 1024):
                lines.setdefault(name, f"- {name}: {description} ({path})")
    heading = "Skills. When a task fits one, first read its file. Paths in that file start from the file's folder."
    return "\n".join([heading, *list(lines.values())[:_MOST_SKILLS]]) if lines else ""


def _front_matter(text: str) -> dict[str, str]:
    if not (found := _FRONT_MATTER.match(text.replace("\xa0", " "))):
        return {}
    import yaml

    try:
        fields = yaml.load(found[1], yaml.BaseLoader)  # it builds nothing but strings, lists and dicts
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        # `description: Use when: ...` is not YAML, but many published skills are written so.
        fields = dict(re.findall(r"^(\w+):[ \t]+(.+)", found[1], re.MULTILINE))
    return {key: value for key, value in fields.items() if isinstance(value, str)} if isinstance(fields, dict) else {}


def _read(path: Path, limit: int, inside: Path | None) -> str:
    """The start of a regular file. Empty if it is unreadable, or a link out of `inside` or to what is no Markdown.

    The last rule keeps a cloned link from reaching the user's own files in the repository: `.env`, `.git/config`.
    """
    real = Path(os.path.realpath(path))
    if not os.path.isfile(real) or (inside and not (real.is_relative_to(inside) and real.suffix.lower() == ".md")):
        return ""
    try:
        with real.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(limit)
    except OSError:
        return ""
