"""URLs in every form that people write them, each with a secret planted in it."""

from hypothesis import strategies as st

SECRET = "S3CR3T"

_SCHEMES = ["http://", "HTTP://", "//", "", "http:/", "htp://", "<http://", "7,http://"]
_SCHEMES.append(f"7,http://me:{SECRET}@127.0.0.1/0.jpg,http://")
_LOGINS = ["me:{}@", "me:{}/a@", "me:a#{}@", "me:{}?a@", "me@work:{}@", "me:a@{}@", ":{}@"]
_FOLDERS = ["/app;jsessionid={}", "/a;v=1;sid={}"]
_ENDINGS = [
    "?token={}",
    "?id=1&key={}",
    "?key={}/a.jpg",
    "?sig={}&to=me@work&next=http://127.0.0.1/",
    "?to=me@{}",
    ";jsessionid={}",
    ";jsessionid={}.node1?id=1",
    ";auth={}",
    "#access_token={}",
]


@st.composite
def urls_with_secrets(draw, host, file="1.jpg"):
    """If a URL can be fetched at all, it leads to ``host``."""
    places = draw(st.sets(st.sampled_from(range(3)), min_size=1))
    login, folder, ending = (
        draw(st.sampled_from(forms)).format(SECRET) if place in places else ""
        for place, forms in enumerate((_LOGINS, _FOLDERS, _ENDINGS))
    )
    return f"{draw(st.sampled_from(_SCHEMES))}{login}{host}{folder}/{file}{ending}"
