"""What a query means, for sessions, `recall` and documents alike.

FTS5 sees a run of Chinese, Japanese or Thai as one word, so such characters are indexed one by one and a term is
looked up as a phrase. Quoting each term also keeps `ticket-42` from being read as query syntax.
"""

import re
import unicodedata

FTS_TOKENIZER = "unicode61 remove_diacritics 0 categories 'L* N* Co M*'"

# Thai and Lao, Tibetan, Myanmar, Khmer, kana, CJK ideographs and Hangul. It is too slow to compile at every start.
_UNSPACED = "[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]+"
_TERM = re.compile(r'"([^"]+)"|(\S+)')
_PUNCTUATION = re.compile(r"(?:[^\w\s]|_)+")
_MOST_TERMS = 64


def fold(text: str) -> str:
    """Remove the differences of case and width."""
    return unicodedata.normalize("NFKC", text).casefold()


def indexable(text: str) -> str:
    """The text as it goes into an FTS5 table that was made with `FTS_TOKENIZER`."""
    folded = fold(text)
    return folded if folded.isascii() else re.sub(_UNSPACED, lambda run: f" {' '.join(run[0])} ", folded)


def punctuation_words(text: str) -> list[str]:
    """FTS5 skips punctuation. These words stand for each mark and pair of marks, so that `->` can be looked up."""
    runs = set(_PUNCTUATION.findall(fold(text)))
    marks = {run[start : start + size] for run in runs for size in (1, 2) for start in range(len(run))}
    return sorted(f"\ue000{mark.encode(errors='replace').hex()}" for mark in marks)


def _phrase(term: str) -> str:
    return '"' + indexable(term).replace('"', " ").replace("\0", " ") + '"'


class Query:
    """Terms apart by spaces, or kept together by double quotes. Nothing else is syntax."""

    def __init__(self, text: str) -> None:
        self.terms = [quoted or bare for quoted, bare in _TERM.findall(fold(text))][:_MOST_TERMS]
        self._words = [term for term in self.terms if any(map(str.isalnum, term))]

    def all_terms(self, prefixes: bool = True) -> str:
        """An FTS5 expression for the rows where every term is, or starts, a word, and its punctuation occurs."""
        words = [_phrase(term) + "*" * prefixes for term in self._words]
        return " AND ".join([*words, *punctuation_words(" ".join(self.terms))[:_MOST_TERMS]])

    def phrases(self) -> list[str]:
        """FTS5 phrases for ranking by a question, whose unspaced runs count as overlapping pairs."""
        parts = [part for term in self._words for part in re.sub(_UNSPACED, " ", term).split()]
        for run in re.findall(_UNSPACED, " ".join(self._words)):
            parts += [run[n : n + 2] for n in range(max(len(run) - 1, 1))]
        return [_phrase(part) for part in list(dict.fromkeys(parts))[:_MOST_TERMS]]

    def find(self, text: str) -> int | None:
        """Where the first term is, provided that the text holds every term, punctuation and all."""
        folded = fold(text)
        if not self.terms or not all(term in folded for term in self.terms):
            return None
        position = folded.find(self.terms[0])
        if len(folded) == len(text):
            return position
        from bisect import bisect_left

        return bisect_left(range(len(text)), position, key=lambda n: len(fold(text[:n])))


def excerpt(text: str, position: int, size: int) -> str:
    start = max(position - size // 3, 0)
    return "…" * (start > 0) + text[start : start + size] + "…" * (start + size < len(text))
