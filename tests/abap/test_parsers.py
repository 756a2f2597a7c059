"""Whatever SAP or an agent sends, a parser gives a value or a SpileError."""

from contextlib import suppress
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from spile.abap import (
    activation,
    atc,
    client,
    documents,
    dumps,
    outline,
    packages,
    repository,
    saving,
    syntax_check,
    transports,
    unit_tests,
    where_used,
)
from spile.abap import transports as recording_module
from spile.abap.objects import ADT, OBJECT_TYPES, object_name, object_of_program, object_of_uri, uri_of
from spile.errors import SpileError
from spile.util.xmlio import parse_xml
from tests.support.abap import recording

PARSERS = {
    "activation-table-failed.xml": activation.parse_activation,
    "inactive-objects-with-transports.xml": activation.parse_inactive,
    "atc-customizing.xml": atc.parse_default_variant,
    "atc-run.xml": atc.parse_atc_run,
    "atc-worklist.xml": atc.parse_worklist,
    "discovery-740.xml": client.parse_discovery,
    "search-by-package.xml": documents.parse_references,
    "dump-list.xml": dumps.parse_dumps,
    "dump-detail.xml": lambda document: dumps.parse_dump(document, "ID"),
    "lock-local-object.xml": saving.parse_lock,
    "metadata-domain-fixed-values.xml": repository.parse_metadata,
    "class-structure-758.xml": outline.parse_outline,
    "package-path.xml": packages.parse_package_path,
    "nodestructure-subpackages.xml": lambda document: packages.parse_nodes(document, "P"),
    "transport-check-already-in-request.xml": recording_module.parse_recording,
    "syntax-error.xml": syntax_check.parse_syntax_check,
    "transport-request.xml": transports.parse_transports,
    "unit-failed-assertion.xml": unit_tests.parse_unit_run,
    "where-used-cds.xml": where_used.parse_usages,
}
ODD_VALUES = ["", " ", "²", "9" * 5000, "#start=,;end=", "//[", "%ff", "/sap/bc/adt/packages/basis"]


@pytest.mark.parametrize("name", PARSERS)
@settings(max_examples=25)
@given(st.randoms(use_true_random=False), st.sampled_from(ODD_VALUES))
def test_a_damaged_answer_never_crashes_a_parser(name, rng, odd):
    root = parse_xml(recording(name))
    elements = list(root.iter())
    for element in rng.sample(elements, min(6, len(elements))):
        damage = rng.randrange(3)
        if damage == 0 and element is not root:
            element.getparent().remove(element)
        elif damage == 1:
            element.attrib.clear()
        else:
            element.text = odd
            element.attrib.update(dict.fromkeys(element.keys(), odd))
    with suppress(SpileError):
        assert PARSERS[name](etree.tostring(root)) is not None


@pytest.mark.parametrize("name", PARSERS)
def test_prefixes_do_not_matter_and_a_cut_answer_is_an_error(name):
    document = recording(name)
    renamed = document
    for prefix in {each.encode() for element in parse_xml(document).iter() for each in element.nsmap if each}:
        for before in (b"<", b"</", b" ", b"\t"):
            renamed = renamed.replace(before + prefix + b":", before + b"x" + prefix + b":")
        renamed = renamed.replace(b"xmlns:" + prefix + b"=", b"xmlns:x" + prefix + b"=")
    assert renamed != document
    assert PARSERS[name](renamed) == PARSERS[name](document)
    with pytest.raises(SpileError):
        PARSERS[name](document[: len(document) // 2])


def test_entities_are_refused(tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("hidden")
    with pytest.raises(SpileError, match="DOCTYPE"):
        parse_xml(f'<!DOCTYPE a [<!ENTITY e SYSTEM "{secret.as_uri()}">]><a>&e;</a>'.encode())


@given(
    st.text("aZ9_/$.%?#\\ \n=-ıß", max_size=8) | st.from_regex(r"(/[a-z]{1,5}/)?[a-z$]{1,9}", fullmatch=True)
)
def test_a_name_is_refused_or_stays_one_segment_of_its_own_uri(raw):
    try:
        name = object_name(raw)
    except SpileError as error:
        assert error.code in ("path_outside_adt", "object_unresolved")
        return
    for type_ in OBJECT_TYPES:
        uri = client.require_adt_path(uri_of(name, type_, "/G/ROUP"))
        assert unquote(uri.rpartition("/")[2]).upper() == name == raw.strip().upper()
        assert object_of_uri(f"{uri}/source/main#start=1,2").key == (name, type_)


@pytest.mark.parametrize(
    "path", ["/sap/bc/soap", f"{ADT}/../soap", f"{ADT}/%2e%2e/x", f"{ADT}//x", f"{ADT}/x?y", f"{ADT}x/y"]
)
def test_the_client_refuses_a_path_outside_adt(path):
    with pytest.raises(SpileError, match="not a path inside"):
        client.require_adt_path(path)


@pytest.mark.parametrize(
    ("entry", "owner"),
    [
        (("LIMU", "METH", f"{'ZCL_A':30}RUN"), ("ZCL_A", "CLAS/OC")),
        (("LIMU", "METH", "Z" * 30 + "RUN"), ("Z" * 30, "CLAS/OC")),
        (("LIMU", "CINC", f"{'ZCL_A':=<30}CCAU"), ("ZCL_A", "CLAS/OC")),
        (("LIMU", "CPUB", "ZCL_A"), ("ZCL_A", "CLAS/OC")),
        (("LIMU", "REPS", "ZREPORT"), ("ZREPORT", "PROG")),
        (("LIMU", "REPS", "LZFGTOP"), ("LZFGTOP", "")),
        (("LIMU", "REPT", "/NS/SAPLFG"), ("/NS/FG", "FUGR/F")),
        (("LIMU", "DYNP", f"{'ZREPORT':40}0100"), ("ZREPORT", "PROG")),
        (("LIMU", "FUNC", "Z_F"), ("Z_F", "FUGR/FF")),
        (("LIMU", "MESS", "ZMSG001"), ("ZMSG", "MSAG")),
        (("R3TR", "TABU", "ZTABLE"), ("ZTABLE", "TABU")),
    ],
)
def test_a_transport_entry_belongs_to_a_whole_object(entry, owner):
    assert transports.TransportEntry(*entry).object_key() == owner


def test_an_interface_pool_belongs_to_its_interface():
    assert object_of_program(f"{'ZIF_A':=<30}IP") == ("ZIF_A", "INTF/OI")


@pytest.mark.parametrize("odd", ["http://[x", "http://a℀b/", "9" * 5000])
def test_an_odd_link_or_number_affects_only_itself(odd):
    assert "/a" in client.parse_discovery(
        f'<service><collection href="{odd}"/><collection href="https://host:1/a?b"/></service>'.encode()
    )
    link = f'<link rel="definitionBlock" href="{odd}"/>'
    member = f'<objectStructureElement name="M">{link}</objectStructureElement>'
    document = f"<objectStructureElement>{member}</objectStructureElement>"
    assert [each.name for each in outline.parse_outline(document.encode())] == ["M"]
    assert dumps.parse_dump(f'<dump><chapter line="{odd}"/></dump>'.encode(), "id").chapters == {}
