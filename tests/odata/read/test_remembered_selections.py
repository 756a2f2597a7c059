"""A selection that is remembered by its query's shape gives what a new one would."""

from random import Random

from spile.odata.edmx import parse_model
from spile.odata.filter import build_filter
from spile.odata.paths import Scope
from spile.odata.read.capabilities import Capabilities
from spile.odata.read.list_selection import ListFields, list_selection
from spile.odata.read.ordering import parse_order
from spile.odata.read.source import RowSource

FIELDS = [f"F{number}" for number in range(30)]
METADATA = f"""
<edmx:Edmx Version="4.0" xmlns:edmx="http://docs.oasis-open.org/odata/ns/edmx"><edmx:DataServices>
<Schema Namespace="S" xmlns="http://docs.oasis-open.org/odata/ns/edm">
  <EntityType Name="Row">
    <Key><PropertyRef Name="ID"/><PropertyRef Name="IsActiveEntity"/></Key>
    <Property Name="ID" Type="Edm.Int32"/><Property Name="IsActiveEntity" Type="Edm.Boolean"/>
    {"".join(f'<Property Name="{name}" Type="Edm.String"/>' for name in FIELDS)}
    <NavigationProperty Name="parent" Type="S.Row"/>
  </EntityType>
  <EntityContainer Name="C">
    <EntitySet Name="A" EntityType="S.Row"/><EntitySet Name="B" EntityType="S.Row"/>
  </EntityContainer>
</Schema></edmx:DataServices></edmx:Edmx>""".encode()


def plan(model, seed):
    choose = Random(seed).choice
    scope = Scope.of(model, model.sets[choose("AB")])
    source = RowSource(
        None, scope, "", Capabilities(), 0, filter=choose([None, build_filter(scope, "F29 eq 'x'")])
    )
    fields = ListFields(choose([(), ["F1"]]), choose([(), ["parent"]]), choose([False, True]), seed % 2 == 0)
    selection = list_selection(source, fields, parse_order(scope, choose([None, "F28"])))
    wider = selection.with_paths(scope.paths_of(choose([["F27"], ["F26", "ID"]])))
    row = {"__metadata": {}, "ID": 1, **{name: name for name in FIELDS[: choose([2, 30])]}}
    return selection, (source.notes, selection.query_options(), wider.query_options(), wider.decode(row))


def test_queries_of_other_shapes_leave_no_trace():
    used = parse_model(METADATA)
    for seed in range(300):
        assert plan(used, seed)[1] == plan(parse_model(METADATA), seed)[1], seed
    assert plan(used, 299)[0] is plan(used, 299)[0]
