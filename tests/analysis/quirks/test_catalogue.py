import re

import msgspec
import pytest

from labkit.analysis.quirks import counts, quirk_catalogue, replies, requests
from labkit.analysis.quirks.catalogue import Catalogue, catalogue
from labkit.assemblers.errors import RETRYABLE
from labkit.converters.providers import load_providers
from labkit.records.resources import bundled, read_toml

VALID = """format = 1
checked = 2026-12-25
vendors = {}
[quirks.odd]
title = "Odd"
symptom = "It is odd."
remedy = "Even it."
status = "reported"
severity = "info"
sources = ["a report"]
"""


def read_catalogue(path):
    """Read a catalogue as labkit does, and raise ValueError for a mistake that its types allow."""
    known = msgspec.convert(read_toml(path), Catalogue)
    for pattern in known.vendors.values():
        re.compile(pattern)
    for id, quirk in known.quirks.items():
        if mistake := next(mistakes_in(quirk, known), None):
            raise ValueError(f"{id}: {mistake}")
    return known


def mistakes_in(quirk, known):
    if not all([quirk.title, quirk.symptom, quirk.remedy, *quirk.sources]):
        yield "a text is empty"
    if (quirk.status == "contradicted") != bool(quirk.claim):
        yield "a contradicted quirk, and no other, has a `claim`"
    if quirk.status != "general" and not quirk.sources:
        yield "`sources` is empty"
    if quirk.undetectable and quirk.signs:
        yield "an undetectable quirk has no `signs`"
    for name in {*quirk.providers} - {*load_providers()} | {*quirk.yields_to} - {*known.quirks}:
        yield f"it names {name!r}, which is in no catalogue"
    patterns = [quirk.endpoint, quirk.models]
    for sign in quirk.signs:
        patterns += [sign.error, sign.finish]
        if sum(map(bool, (sign.statuses or sign.kind or sign.error, sign.finish, sign.note))) != 1:
            yield "a sign describes one of an error, a finish reason and a note"
        if sign.kind and sign.kind not in RETRYABLE:
            yield f"{sign.kind!r} is not an error class"
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error:
            yield f"{pattern!r} is not a regular expression"


def test_the_bundled_catalogue_has_no_mistake():
    assert read_catalogue(bundled("data", "quirks.toml")) == catalogue()


def test_every_quirk_of_the_public_list_is_there_with_its_status(shared):
    text = (shared / "reference" / "quirks.md").read_text(encoding="utf-8")
    statuses = r"^\| `([-\w]+)` \|.*\| `(vendor-confirmed|reported|contradicted)`"
    listed = dict(re.findall(statuses, text, re.MULTILINE))
    assert len(listed) == 59
    assert quirk_catalogue()["status"][list(listed)].to_dict() == listed


def test_detectors_and_dialect_rules_name_only_detectable_quirks():
    named = {*counts.DETECTORS, *replies.DETECTORS, *requests.DETECTORS, *requests.ACROSS_CALLS}
    named |= {id for row in load_providers().values() for id in row.quirks.values()}
    assert named <= {id for id, quirk in catalogue().quirks.items() if not quirk.undetectable}


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "a.toml").write_text(VALID)
    (tmp_path / "b.toml").write_text(VALID, encoding="utf-8-sig", newline="\r\n")
    assert read_catalogue(tmp_path / "a.toml") == read_catalogue(tmp_path / "b.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID + 'colour = "red"', "unknown field `colour`"),
        (VALID + 'models = "("', "odd: .*not a regular expression"),
        (VALID + 'providers = ["mistrall"]', "odd: it names 'mistrall'"),
        (VALID + 'yields_to = ["even"]', "odd: it names 'even'"),
        (VALID + "signs = [{}]", "odd: a sign describes one"),
        (VALID + 'signs = [{ kind = "broke" }]', "not an error class"),
        (VALID + 'signs = [{ note = "comment" }]\nundetectable = "No."', "has no `signs`"),
        (VALID.replace("reported", "contradicted"), "has a `claim`"),
        (VALID.replace('"a report"', ""), "`sources` is empty"),
        (VALID.replace('"info"', '"fatal"'), "fatal"),
        (VALID.replace("format = 1", "format = 2"), "format"),
        (VALID + "oops", "line 11|end of document"),
    ],
)
def test_a_mistake_is_found(tmp_path, text, message):
    (tmp_path / "quirks.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_catalogue(tmp_path / "quirks.toml")
