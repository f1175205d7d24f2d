"""The names under which URLs are shown and recorded, which hold no password or signature."""

import re
from urllib.parse import unquote, urlsplit

from gpu_saliency.io.digests import digest
from gpu_saliency.io.formats import EXTENSIONS

_WEB = re.compile(r"https?://", re.IGNORECASE)
# Matches "user:password@", even if the password holds an unescaped "/", "?" or "#". A colon that
# is followed only by digits, up to the next of those characters, starts a port instead.
_PASSWORD = re.compile(r"(?<=://)[^/:\[?#]*:([^/?#]*|(?!\d*[/?#]).*?)@([^/?#]*@)?")
# The parameters with which S3, Google, CloudFront, Azure and others sign a URL and limit its life.
_SIGNING = re.compile(
    r"x-(amz|goog|oss)-.*|awsaccesskeyid|googleaccessid|ossaccesskeyid|key-pair-id|expires?|exp"
    r"|policy|signature|access_token|api_?key|hmac|password"
)
_AZURE_SIGNING = re.compile(r"s(ig|v|e|t|p|r|s|i|ip|pr|rt|es|dd|k[a-z]+)")
# These select the file in "download?token=1", but only sign the URL in "1.jpg?token=1".
_AMBIGUOUS = ("auth", "jwt", "secret", "sig", "token")
# Manifests know URLs by their redacted names, so a change here makes reruns miss finished inputs.
_FILE_EXTENSIONS = (*EXTENSIONS, "tar", "gz", "tgz", "bz2", "xz", "parquet")


def redact(path: str) -> str:
    """Return a path or URL without its password and signature, and with a digest for its query.

    Examples
    --------
    >>> redact("https://me:secret@host/1.jpg?Expires=9&Signature=abc")
    'https://host/1.jpg'
    >>> redact("https://host/photo?id=1") == redact("https://host/photo?id=1&sig=abc")
    True
    >>> redact("https://host/photo?id=1") == redact("https://host/photo?id=2")
    False
    """
    if "://" not in path:
        return path
    path = _PASSWORD.sub("", path, count=1)
    if not _WEB.search(path):  # A URL may follow other text, as in a list with two columns.
        return path
    start = path.index("://")
    address, _, query = path[start:].partition("#")[0].partition("?")
    address = re.sub(r"(?<=://)[^/]*@", "", path[:start] + address, count=1)
    kept = _selecting_parameters(query, address.rpartition(".")[2].lower() in _FILE_EXTENSIONS)
    return f"{address}#{digest('&'.join(kept))}" if kept else address


def redact_with_whole_query(url: str) -> str:
    """Redact a URL whose signature also selects the file, so the digest has to cover it."""
    return f"{redact(url).partition('#')[0]}#{digest(url.partition('?')[2])}"


def as_file_path(redacted_url: str) -> str:
    """Make a web URL end in a file name, with the query's digest before the extension.

    Examples
    --------
    >>> as_file_path("https://host/a/1.jpg#0123456789abcdef")
    'https://host/a/1~0123456789abcdef.jpg'
    """
    address, _, query = redacted_url.partition("#")
    if not urlsplit(address).path.rpartition("/")[2]:
        address = f"{address.rstrip('/')}/index"
    if not query:
        return address
    return re.sub(r"((\.tar)?\.[^./]*)?\Z", rf"~{query}\g<0>", address, count=1)


def _selecting_parameters(query: str, has_file_extension: bool) -> list[str]:
    """Return the parameters of a query that select a file, without those that grant access."""
    named = [(unquote(p.partition("=")[0]).lower(), p) for p in query.split("&") if p]
    if {"sig", "sv"} <= {name for name, _ in named}:
        named = [(name, p) for name, p in named if not _AZURE_SIGNING.fullmatch(name)]
    named = [(name, p) for name, p in named if not _SIGNING.fullmatch(name)]
    unambiguous = [p for name, p in named if name not in _AMBIGUOUS]
    return sorted(unambiguous if unambiguous or has_file_extension else (p for _, p in named))
