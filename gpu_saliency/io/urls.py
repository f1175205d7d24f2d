"""The names under which inputs are shown and recorded, which hold no secret of a URL.

Manifests know inputs by these names. A change here needs its step in io/manifest/upgrade.py, or
reruns miss finished inputs.
"""

import os
import re
from urllib.parse import unquote

from gpu_saliency.io.digests import digest
from gpu_saliency.io.formats import EXTENSIONS

_FILE_EXTENSIONS = (*EXTENSIONS, "tar", "gz", "tgz", "bz2", "xz", "parquet")
_EXTENSION = rf"(\.tar)?\.({'|'.join(_FILE_EXTENSIONS)})"

_MAY_HOLD_SECRET = re.compile(r"[?;#@]")
_WEB = re.compile(r"https?://", re.IGNORECASE)
# These have no queries, so a "?" is part of a file's name.
_FILE_SYSTEM = re.compile(r"(s3a?|gc?s|az|abfss?|adl|oss|hf|hdfs|s?ftp|ssh|smb|memory)://", re.I)
_DIGEST = re.compile(r"#[0-9a-f]{16}\Z")
# Matches "user:password@", even if the password holds an unescaped "/", "?" or "#". A colon that
# is followed only by digits, up to the next of those characters, starts a port instead.
_PASSWORD = re.compile(r"(?<=://)[^/:\[?#]*:([^/?#]*|(?!\d*[/?#]).*?)@([^/?#]*@)?")
# The same where no scheme marks the start. "SHARD::logo@2x.png" and "http:/a?to=b@c" are no logins.
_BARE_PASSWORD = re.compile(
    r"(?<![^/])[^/:\[?#]*:(?!:)([^/?#]*|(?!\d*[/?#]|[^@]*/[^@]*[?;#][^@]*=).*?)@([^/?#]*@)?"
)
# Without a web scheme, only "name=" or a file's extension tells parameters from a name or a glob.
_BARE_PARAMETERS = re.compile(rf"({_EXTENSION})(?=\?.)|(?=[?;#][^/]*=)", re.IGNORECASE)
_PATH_PARAMETER = re.compile(rf";[^/;=]*=[^/;]*?(?=({_EXTENSION})?([/;]|\Z))", re.IGNORECASE)
_SESSION = re.compile(r";(\w*sess(ion)?_?(id)?|sid)=", re.IGNORECASE)
# The parameters with which S3, Google, CloudFront, Azure and others sign a URL and limit its life.
_SIGNING = re.compile(
    r"x-(amz|goog|oss)-.*|awsaccesskeyid|googleaccessid|ossaccesskeyid|key-pair-id|expires?|exp"
    r"|policy|signature|access_token|api_?key|hmac|password"
)
_AZURE_SIGNING = re.compile(r"s(ig|v|e|t|p|r|s|i|ip|pr|rt|es|dd|k[a-z]+)")
# These select the file in "download?token=1", but only sign the URL in "1.jpg?token=1".
_AMBIGUOUS = ("auth", "jwt", "secret", "sig", "token")


def redact(name: str | os.PathLike[str]) -> str:
    """Return the text that is shown or stored for a path or URL. A second call changes nothing.

    Passwords, signatures and sessions are left out, and other parameters become a digest. A file
    that exists keeps its name. Any other text may be a URL, however it is mistyped.

    Examples
    --------
    >>> redact("https://me:secret@host/1.jpg;jsessionid=7?Expires=9&Signature=abc")
    'https://host/1.jpg'
    >>> redact("https://host/photo?id=1") == redact("https://host/photo?id=1&sig=abc")
    True
    >>> redact("https://host/photo?id=1") == redact("https://host/photo?id=2")
    False
    >>> redact("me:secret@host/1.jpg?token=abc")
    'host/1.jpg'
    """
    text = os.fspath(name)
    if not _MAY_HOLD_SECRET.search(text):
        return text
    if _MAY_HOLD_SECRET.search(head := text.partition("://")[0]) and _path_name(head) != head:
        text = _path_name(text)  # It has no scheme, though its query may hold a URL with one.
    if "://" not in text:
        return text
    text = _PASSWORD.sub("", text)
    if _WEB.search(text):  # A URL may follow other text, as in a list with two columns.
        return _web_name(text)
    if _FILE_SYSTEM.match(text) and not _grants_access(text.partition("?")[2]):
        return text
    return _without_parameters(text)


def has_lost_parameters(name: str) -> bool:
    """Say whether this is a redacted name, with a digest in place of what selects its file."""
    return "?" not in name and _DIGEST.search(name) is not None


def redact_with_whole_query(url: str) -> str:
    """Redact a URL whose signature or session also selects the file, so the digest covers it."""
    address = _PASSWORD.sub("", url).partition("?")[0]
    sessions = "".join(filter(_SESSION.match, _path_parameters(address)))
    return redact(f"{address}#{digest(url.partition('?')[2] + sessions)}")


def as_file_path(redacted_url: str) -> str:
    """Make a web URL end in a file name, with the query's digest before the extension.

    Examples
    --------
    >>> as_file_path("https://host/a/1.jpg#0123456789abcdef")
    'https://host/a/1~0123456789abcdef.jpg'
    """
    address, _, query = redacted_url.partition("#")
    if address.endswith("/") or address.count("/") == 2:  # urlsplit would refuse a malformed host.
        address = f"{address.rstrip('/')}/index"
    if not query:
        return address
    return re.sub(r"((\.tar)?\.[^./]*)?\Z", rf"~{query}\g<0>", address, count=1)


def _path_name(path: str) -> str:
    """Keep as much as exists on this machine, and take the rest for a URL with no scheme."""
    file = path.partition("::")[0]
    if os.path.isfile(file):  # noqa: PTH113 (What follows "::" is a member's name.)
        return path
    ends = [found.start() for found in re.finditer(r"/|\Z", path)]
    end = next((end for end in reversed(ends) if os.path.lexists(path[:end])), 0)
    return path[:end] + _without_parameters(_BARE_PASSWORD.sub("", path[end:]))


def _web_name(url: str) -> str:
    start = url.index("://")
    address, _, query = url[start:].partition("#")[0].partition("?")
    address = re.sub(r"(?<=://)[^/]*@", "", url[:start] + address, count=1)
    kept = _selecting_parameters(query, address.rpartition(".")[2].lower() in _FILE_EXTENSIONS)
    ending = url[-17:] if has_lost_parameters(url) else _ending("&".join(kept))
    # This step needs only the query's digest, so that it can also upgrade an older recorded name.
    if selecting := "".join(one for one in _path_parameters(address) if not _SESSION.match(one)):
        ending = _ending(selecting + ending)
    return _PATH_PARAMETER.sub("", address) + ending


def _path_parameters(address: str) -> list[str]:
    return [found[0] for found in _PATH_PARAMETER.finditer(address)]


def _without_parameters(text: str) -> str:
    if not (found := _BARE_PARAMETERS.search(text)):
        return text
    address, parameters = text[: found.end()], text[found.end() + 1 :]
    return address + _ending("&".join(_selecting_parameters(parameters, bool(found[0]))))


def _ending(parameters: str) -> str:
    return f"#{digest(parameters)}" if parameters else ""


def _grants_access(query: str) -> bool:
    return len(_selecting_parameters(query, True)) < sum(map(bool, query.split("&")))


def _selecting_parameters(query: str, has_file_extension: bool) -> list[str]:
    """Return the parameters of a query that select a file, without those that grant access."""
    named = [(unquote(p.partition("=")[0]).lower(), p) for p in query.split("&") if p]
    if {"sig", "sv"} <= {name for name, _ in named}:
        named = [(name, p) for name, p in named if not _AZURE_SIGNING.fullmatch(name)]
    named = [(name, p) for name, p in named if not _SIGNING.fullmatch(name)]
    unambiguous = [p for name, p in named if name not in _AMBIGUOUS]
    return sorted(unambiguous if unambiguous or has_file_extension else (p for _, p in named))
