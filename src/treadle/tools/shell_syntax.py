"""Reads a command line, well enough to say that it is nothing but plain commands."""

import re
from collections.abc import Iterator
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_JOINERS = {"program", "list", "pipeline", "&&", "||", "|", ";", "comment"}
_LITERALS = {"command_name", "word", "number", "concatenation", "raw_string", "string", "string_content", '"'}
_MISREAD = re.compile(r"\\\n|\0")  # bash joins the lines, or stops, where the grammar does not
_ACTIVE_IN_A_WORD = re.compile(rb"[$`\n<>;&|()]")
_LONGEST_LINE = 20_000


class _NotPlain(Exception):
    pass


def simple_commands(line: str) -> list[str] | None:
    """Each command of a list or pipeline. None if the line holds anything else: a substitution, a variable,
    a redirection, an assignment, a background job, a compound command, or something that is not understood."""
    if len(line) > _LONGEST_LINE or _MISREAD.search(line):
        return None
    source = line.encode(errors="replace")
    root = Parser(_bash()).parse(source).root_node
    try:
        return None if root.has_error or _skips_text(root, source) else list(_commands(root))
    except (_NotPlain, RecursionError):
        return None


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


def _skips_text(root: Node, source: bytes) -> bool:
    """The grammar passes over some things as space or comment that are text to bash, as in `a\\ #; b`."""
    end = 0
    for token in _tokens(root):
        gap = source[end : token.start_byte]
        if gap.strip(b" \t\n") or (token.type == "comment" and end and not gap):
            return True
        end = token.end_byte
    return bool(source[end:].strip(b" \t\n"))


def _tokens(node: Node) -> Iterator[Node]:
    if node.type == "string" or not node.children:
        yield node
    else:
        for child in node.children:
            yield from _tokens(child)


def _commands(node: Node) -> Iterator[str]:
    if node.type == "command":
        words, text = node.children, node.text or b""
        for word in words:
            _check_literal(word)
        if text.count(b"\n") != sum((word.text or b"").count(b"\n") for word in words):
            raise _NotPlain
        yield text.decode()
    elif node.type in _JOINERS:
        for child in node.children:
            yield from _commands(child)
    else:
        raise _NotPlain


def _check_literal(node: Node) -> None:
    unescaped = re.sub(rb"\\.", b"", node.text or b"")
    if node.type not in _LITERALS or (node.type == "word" and _ACTIVE_IN_A_WORD.search(unescaped)):
        raise _NotPlain
    if node.type == "string" and re.search(rb"[$`]", unescaped):
        raise _NotPlain
    for child in node.children:
        _check_literal(child)
