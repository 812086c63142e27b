"""Turns users' bytes into text. Nothing else in Everlens chooses an encoding."""

import codecs
import dataclasses
import functools
import os
import re
import unicodedata

# Other Latin code pages are left out: a few labels cannot tell them from Windows-1252.
_GUESSES = "cp1252 cp1251 cp1253 cp932 gb18030 cp949 big5 utf-16 utf-16-le utf-16-be utf-32"
# Western text hardly has such words, and without them chardet takes "café" for another script.
_NON_LATIN_WORD = re.compile(rb"[\x80-\xff]{3}[@-\xff]*")
_LATIN_WORD = re.compile(rb"[A-Za-z]{2}[\xc0-\xff]{1,2}(?![\x80-\xff])|[A-Za-z][\xc0-\xff]{1,3}[A-Za-z]{3}")
# Joiners shape Persian, Indic scripts and emoji, so only those beside ASCII or at an end are dropped.
_INVISIBLE = re.compile(
    r"[\xad\u200b\u200e\u200f\u202a-\u202c\u2060\ufeff]|(?<![^ -~])[\u200c\u200d]+|[\u200c\u200d]+(?![^ -~])"
)
_SPACES = re.compile(r"[ \t\u2000-\u200a\u202f\u3000]{2,}|[\u2000-\u200a\u202f]")


class UndecodableText(ValueError):
    """The message names the line, and the encoding that it breaks."""


def guess_encoding(content: bytes) -> str:
    """Python's name for it. UTF-8 with a few stray bytes is still UTF-8, so decoding it fails loudly."""
    is_wide = b"\0" in content[:200].rstrip(b"\0")
    plain, valid = (len(content.decode(encoding, "ignore")) for encoding in ("ascii", "utf-8"))
    stray = len(content.decode("utf-8", "surrogateescape")) - valid
    if not is_wide and stray <= 2 * (valid - plain):
        return "utf-8"
    import chardet

    latin, others = (sorted(set(word.findall(content))) for word in (_LATIN_WORD, _NON_LATIN_WORD))
    sample = content if is_wide else b" ".join(others if len(others) > len(latin) else [])
    found = chardet.detect(sample, include_encodings=_GUESSES.split(), empty_input_encoding="cp1252")
    return codecs.lookup(found["encoding"] or "cp1252").name


_guess_for_name = functools.lru_cache(4096)(guess_encoding)


@dataclasses.dataclass
class TextDecoder:
    """Decodes as `encoding`, or else by a guess, and remembers each one that it used other than UTF-8."""

    encoding: str | None = None
    used: set[str] = dataclasses.field(default_factory=set)

    def decode(self, content: bytes) -> str:
        return self._decode(content, self.encoding or guess_encoding(content)).removeprefix("\ufeff")

    def name(self, name: str | bytes) -> str:
        """A file's name or a record's label. One that is valid UTF-8 is UTF-8, whatever `encoding` says."""
        content = os.fsencode(name)
        try:
            return content.decode()
        except UnicodeDecodeError:
            return self._decode(content, self.encoding or _guess_for_name(content))

    def _decode(self, content: bytes, encoding: str) -> str:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError as error:
            before = content[: error.start].decode(encoding, "replace").split("\n")
            place = f"line {len(before)}, after {before[-1][-40:]!r}"
            raise UndecodableText(f"{place}, holds a byte that is not {encoding}") from None
        self.used |= {encoding} - {"utf-8", "utf-8-sig"}
        return text


def readable(text: str) -> str:
    """Valid Unicode, for showing. A byte of a file's name that is not UTF-8 becomes an escape."""
    return text.encode(errors="backslashreplace").decode()


def composed(text: str) -> str:
    """macOS decomposes accents and other systems do not."""
    return unicodedata.normalize("NFC", readable(text)).replace("\xa0", " ").strip()


def class_name(text: str) -> str:
    """Names that look the same on a screen are the same."""
    return _SPACES.sub(" ", composed(_INVISIBLE.sub("", text)))
