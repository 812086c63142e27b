"""Recognises credentials in names and addresses, so that they are neither stored nor repeated."""

import re
import urllib.parse

_SECRET_PARTS = re.compile(
    r"secret|passw|passphrase|token|credential|signature|authori[sz]ation|bearer|connectionstring|webhook"
    r"|(api|access|account|private|license|encryption)key"
)
_SECRET_WORDS = {"key", "pass", "pw", "pwd", "auth", "sas", "sig", "jaas", "cookie"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LOGIN = re.compile(
    # A password may hold slashes, as Amazon's keys do. Digits before a slash are a port.
    r"(?<=://)[^/\s:@]*:(?!\d*/)\S*@(?!sha256:)|(?<=://)[^/\s]*@|^[\w.%-]+:(?!/|\d+/)\S+@(?!sha256:)(?=\w)"
)
_QUERY = re.compile(r"(?P<scheme>[a-z][a-z0-9+.-]{0,20})://[^?#\s]*[?#](?P<query>\S+)", re.IGNORECASE)


def is_secret_name(name: str) -> bool:
    """Returns whether a flag, a variable or a query's field of this name is likely to hold a secret."""
    words = [word.lower() for word in _WORD.findall(name)]
    return bool(_SECRET_PARTS.search("".join(words)) or _SECRET_WORDS.intersection(words))


def _secret_query(text: str) -> re.Match[str] | None:
    for address in _QUERY.finditer(text):
        if address["scheme"] not in ("gs", "s3"):
            return address
        # In a bucket, ? and # may be part of a folder's name.
        if any(is_secret_name(name) for name, _ in urllib.parse.parse_qsl(address["query"])):
            return address
    return None


def has_credentials(text: str) -> bool:
    """Returns whether an address in the text has a login, or a query that may be a signature."""
    return bool(_LOGIN.search(text) or _secret_query(text))


def without_credentials(text: str) -> str:
    """Returns the text with each address's login and query taken out."""
    text = _LOGIN.sub("", text)
    while address := _secret_query(text):
        text = text[: address.start("query") - 1] + text[address.end("query") :]
    return text
