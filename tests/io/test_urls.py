"""The names under which paths and URLs are shown. Nothing here is fetched."""

import pytest
from hypothesis import given, settings

from gpu_saliency.io.urls import redact
from tests.urls import SECRET, urls_with_secrets


@settings(max_examples=500)
@given(urls_with_secrets("example.invalid"))
def test_no_form_of_a_url_shows_its_secret(url):
    name = redact(url)
    assert SECRET not in name
    assert "example.invalid" in name
    assert redact(name) == name


@pytest.mark.parametrize(
    "name",
    [
        "photos/what?.jpg",
        "photos/img??.jpg",
        "photos/#1; the best.jpg",
        "icons/logo@2x.png",
        "0.tar::logo@2x.png",
        "s3://bucket/a.jpg?w=100",
        "s3://bucket/a;b=c#d.jpg",
        "abfs://container@account/1.jpg",
        "https://host/a;b.jpg",
    ],
)
def test_a_name_with_no_parameters_stays(name):
    assert redact(name) == name


def test_what_exists_keeps_its_name_and_only_the_rest_is_taken_for_a_url(tmp_path):
    (folder := tmp_path / "12:30@home;day=1").mkdir()
    (file := folder / "a.tar?w=1").touch()
    for name in (folder, file, f"{file}::b.jpg?w=2"):
        assert redact(name) == str(name)
    assert redact(folder / "me:pass@host/b.jpg?sig=1") == f"{folder}/host/b.jpg"


def test_a_parameter_in_the_path_selects_a_file_unless_it_is_a_session():
    def name(parameters):
        return redact(f"https://host/image{parameters}")

    assert name(";jsessionid=1") == name(";jsessionid=2") == name("")
    assert name(";s=64;jsessionid=1") == name(";s=64") != name(";s=128")
    assert name(";v=1.tar.gz").startswith("https://host/image.tar.gz#")
