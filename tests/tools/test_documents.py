import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.calls import call
from support.runner import wait_for

from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ConfigError
from treadle.tools.base import ToolError
from treadle.tools.documents import document_tools
from treadle.tools.documents.library import Library, passages


class Shelf:
    def __init__(self, root):
        self.folder, self.cache, self.shown = root / "docs", root / "cache", []
        self.folder.mkdir()

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)

    def settle(self):
        """Until then every search reads the new files again."""
        assert wait_for(lambda: all(Library(self.folder).stamps().values()))

    def search(self, query, **options):
        options.setdefault("show", lambda progress: self.shown.append(progress.text))
        return call(document_tools(self.folder, self.cache)[0], query=query, **options).text

    def read(self, name, **arguments):
        return call(document_tools(self.folder, self.cache)[1], name=name, **arguments).text


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("退款在七个工作日内到账。", "退款"),
        ("退款在七个工作日内到账。", "请问退款多久到账？"),
        ("返金は七営業日以内です。", "返金"),
        ("환불은 칠일 이내에 처리됩니다.", "환불"),
        ("คืนเงินภายในเจ็ดวัน", "คืนเงิน"),
        ("Возврат занимает неделю.", "возврат"),
        ("Refunds take a week.", "How long does a ＲＥＦＵＮＤ take?"),
        ("See ticket-42 for more.", 'ticket-42 AND (" NEAR'),
    ],
)
def test_search_works_in_any_script(shelf, text, query):
    shelf.write("wanted.md", text)
    shelf.write("other.md", "Shipping is free. 运费全免。")
    assert shelf.search(query).startswith(f"[1] wanted.md, page 1\n{text}")


def test_the_best_passage_comes_first_with_its_heading_and_page(shelf):
    filler = "Nothing to see here.\n\n" * 500
    shelf.write("guide.md", f"# Guide\n{filler}## Returns\n```sh\n# a comment\n```\nA parcel may be returned.\n")
    shelf.write("other.md", "A parcel is a box.")
    assert shelf.search("return a parcel").startswith("[1] guide.md, page 2: Returns\n")
    assert "A parcel may be returned." in shelf.read("guide.md", page=2)


def test_common_words_do_not_hide_the_passage_with_a_rare_one(shelf):
    shelf.write("many.md", "# part\nthe order\n" * 6000)
    shelf.write("rare.md", "the order of a zebra")
    shelf.write("less.md", "a photo of a zebra")
    assert shelf.search("the zebra order").startswith("[1] rare.md")
    assert shelf.search("the order").count("many.md") == 5


def test_search_follows_every_kind_of_change(shelf):
    shelf.write("a.md", "apples")
    shelf.settle()
    assert "a.md" in shelf.search("apples")
    before = (shelf.folder / "a.md").stat()
    shelf.write("a.md", "lemons")
    os.utime(shelf.folder / "a.md", ns=(before.st_atime_ns, before.st_mtime_ns))
    shelf.settle()
    assert "No passage" in shelf.search("apples") and "a.md" in shelf.search("lemons")
    shelf.write("new/deep/b.txt", "plums")
    assert "new/deep/b.txt" in shelf.search("plums")
    (shelf.folder / "new").rename(shelf.folder / "moved")
    assert shelf.search("plums") == "[1] moved/deep/b.txt, page 1\nplums"
    shutil.rmtree(shelf.folder / "moved")
    assert "No passage" in shelf.search("plums")


def test_documents_are_indexed_once_and_a_cancel_keeps_what_was_done(shelf):
    for number in range(300):
        shelf.write(f"{number}.md", f"note n{number}x")
    shelf.settle()
    cancel = Cancel()
    with pytest.raises(Cancelled):
        shelf.search("note", cancel=cancel, show=lambda _: cancel.cancel())
    assert "n299x" in shelf.search("n299x") and shelf.shown[0] == "Indexing documents: 0 of 299"
    shelf.shown.clear()
    assert "n7x" in shelf.search("n7x") and not shelf.shown


def test_searches_may_run_side_by_side(shelf):
    for number in range(50):
        shelf.write(f"{number}.md", f"n{number}x")
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(shelf.search, [f"n{number}x" for number in range(12)]))
    assert found == [f"[1] {number}.md, page 1\nn{number}x" for number in range(12)]


def test_nothing_outside_the_folder_or_hidden_in_it_is_read_or_found(shelf, tmp_path):
    for path in (tmp_path / "private.md", tmp_path / "docs-old/private.md", shelf.folder / ".drafts/private.md"):
        path.parent.mkdir(exist_ok=True)
        path.write_text("secret")
    shelf.write("keys.env", "secret")
    shelf.write("real.md", "public")
    links = {"out.md": "../private.md", "up": "..", "env.md": "keys.env", "loop.md": "loop.md", "in.md": "real.md"}
    for name, target in links.items():
        (shelf.folder / name).symlink_to(target)
    os.mkfifo(shelf.folder / "pipe.md")
    names = ["../private.md", str(tmp_path / "private.md"), "../docs-old/private.md", ".drafts/private.md", "keys.env"]
    for name in [*names, "out.md", "up/private.md", "env.md", "loop.md", "pipe.md", "a\0.md", "", "x" * 5000]:
        with pytest.raises(ToolError):
            shelf.read(name)
    assert "No passage" in shelf.search("secret") and shelf.read("in.md").endswith("public")


def test_a_long_document_comes_in_pages_that_lose_nothing(shelf):
    text = "".join(f"line {number}\n" for number in range(2000))
    shelf.write("guides/Long.md", text)
    pages = [shelf.read("long", page=page).split("\n\n", 1) for page in (1, 2, 3)]
    assert pages[1][0] == "guides/Long.md, page 2 of 3" and "".join(body for _, body in pages) == text
    with pytest.raises(ToolError, match="ends at page 3"):
        shelf.read("guides/Long.md", page=4)


def test_a_file_from_windows_reads_like_any_other(shelf):
    shelf.write("NOTES.TXT", "\ufeff# Café\r\n\r\nOpen daily.\r\n")
    assert shelf.search("café") == "[1] NOTES.TXT, page 1: Café\n# Café\n\nOpen daily."


def test_the_user_is_told_of_a_file_in_another_encoding(shelf):
    shelf.write("old.txt", "退款 refunds".encode("gbk"))
    assert "old.txt" in shelf.search("refunds") and "not all UTF-8" in shelf.shown[0]


def test_a_missing_or_empty_folder_is_named(shelf):
    with pytest.raises(ToolError, match="holds no documents"):
        shelf.search("anything")
    with pytest.raises(ConfigError, match="--docs"):
        document_tools(shelf.folder / "missing", shelf.cache)


def test_the_manual_is_the_default(tmp_path):
    search, read = document_tools(None, tmp_path)
    assert call(search, query="MCP servers").text.startswith("[1] mcp.md")
    assert "read_doc" in call(read, name="assistant").text


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text())
def test_no_query_is_a_syntax_error(shelf, query):
    shelf.write("a.md", "text")
    assert shelf.search(query).startswith(("[1] a.md", "No passage"))


@given(st.lists(st.sampled_from(["# h", "\n", "```", "~~~", " ", "。", "word", "x" * 700, "#"]) | st.text()))
def test_passages_are_short_and_hold_the_whole_text(pieces):
    text = "".join(pieces)
    found = [passage.text for passage in passages("a.md", text)]
    assert "".join("".join(found).split()) == "".join(text.split()) and all(len(piece) <= 1200 for piece in found)
