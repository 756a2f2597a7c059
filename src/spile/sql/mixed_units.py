"""The pass that refuses a total of unlike currencies or units, and notes a ranking across them."""

from collections.abc import Sequence

from sqlglot import exp

from spile.errors import SpileError
from spile.sql import lineage
from spile.sql.amount_tracing import AmountTracer
from spile.sql.amounts import Amount, Unit, combined_values, is_list_total, is_several, unit_range
from spile.sql.expressions import is_nonzero
from spile.sql.lineage import Node, first_argument, group_keys, parts_of
from spile.sql.runtime_checks import RuntimeChecks


def check_units(nodes: Sequence[Node], amounts: AmountTracer, checks: RuntimeChecks) -> None:
    """Add a check to each of a statement's nodes that puts amounts together or compares them."""
    for node in nodes:
        if lineage.is_pivoted(node):
            continue
        if aggregate := combined_values(node):
            _check_total(node, aggregate, amounts, checks)
        elif is_list_total(node):
            _check_list_total(node, amounts, checks)
        elif isinstance(node, (exp.Add, exp.Sub)):
            _check_addition(node, amounts, checks)
        elif isinstance(node, (exp.Min, exp.Max, exp.ArgMin, exp.ArgMax)):
            _check_extreme(node, amounts, checks)
        elif isinstance(node, exp.Window) and node.arg_key != "windows":
            _check_window_order(node, amounts, checks)
        elif isinstance(node, exp.Select) and node.args.get("order"):
            _check_order(node, amounts, checks)


def _refusal(amount: Amount, what: str, advice: str) -> SpileError:
    plural = "units" if amount.kind == "unit-of-measure" else "currencies"
    names = " and ".join(unit.name for unit in amount.units)
    message = (
        f"{what} would combine different {plural} ({names}). {advice.format(names)}, "
        f"or convert by joining rates on it and multiplying. {amount.note}"
    )
    return SpileError("mixed_units", message.strip(), target=amount.units[0].name)


def _mixed_total(amount: Amount) -> SpileError:
    advice = "Group by {} (PARTITION BY in a window, and outside a ROLLUP), filter it to one value"
    return _refusal(amount, f"A sum or average of {amount.field}", advice)


def _ranking_note(amount: Amount) -> str:
    names = " and ".join(unit.name for unit in amount.units)
    return f"{amount.field} is ranked across different {names} values, unconverted."


def _combinable(amount: Amount | None) -> Amount | None:
    if amount and amount.is_withheld:
        message = f"The currency or unit of {amount.field} is withheld, so its values cannot be put together."
        raise SpileError("redacted_field", message, target=amount.field)
    return amount if amount and amount.units else None


def _differ(aggregate: Node, value: Node, units: Sequence[Unit]) -> Node:
    ranges = (unit_range(aggregate, value, unit.build) for unit in units)
    return exp.or_(*(exp.NEQ(this=low, expression=high) for low, high in ranges), copy=False)


def _differ_in_partition(partition: list[Node], value: Node, units: Sequence[Unit]) -> Node:
    window = exp.Window(this=exp.Count(), partition_by=[each.copy() for each in partition], over="OVER")
    return _differ(window.this, value, units)


def _check_total(node: Node, aggregate: Node, amounts: AmountTracer, checks: RuntimeChecks) -> None:
    value = first_argument(aggregate)
    if amount := _combinable(amounts.of(value)):
        conditions = [_differ(aggregate, value, amount.units)]
        if amount.is_converted:  # the rows may all be from one list
            conditions += [is_several(unit_range(aggregate, value, unit.build)[1]) for unit in amount.units]
        checks.add(lineage.whole_call(node), exp.or_(*conditions, copy=False), _mixed_total(amount))


def _check_list_total(node: Node, amounts: AmountTracer, checks: RuntimeChecks) -> None:
    if amount := _combinable(amounts.of(first_argument(node))):
        checks.add(
            node,
            exp.or_(*(is_several(unit.build()) for unit in amount.units), copy=False),
            _mixed_total(amount),
        )


def _check_addition(node: exp.Binary, amounts: AmountTracer, checks: RuntimeChecks) -> None:
    left, right = amounts.of(node.left), amounts.of(node.right)
    if not (left and right and left.units and right.units and left.kind == right.kind):
        return
    select = node.parent_select
    # A check within a key would make it differ from the same expression among the outputs.
    in_keys = [
        part for key in group_keys(select or node) for part in key.find_all(type(node)) if part == node
    ]
    if in_keys and in_keys[0] is not node:
        return
    one, other = left.units[0].build(), right.units[0].build()
    if one == other:
        return
    checked: Node = node
    if in_keys and select:
        select.where(checked := exp.true(), copy=False)
    differ = exp.NEQ(this=one, expression=other)
    condition = exp.and_(
        differ, is_nonzero(node.left), is_nonzero(node.right), *_other_conditions(checked), copy=False
    )
    names = dict.fromkeys((left.units[0].name, right.units[0].name))
    both = left._replace(units=tuple(Unit(name, exp.Null) for name in names))
    what = f"Adding or subtracting {left.field} and {right.field}"
    checks.add(
        checked, condition, _refusal(both, what, "Join or group by {}, filter to rows where it is the same")
    )


def _other_conditions(node: Node) -> list[Node]:
    """The conditions that are joined by AND to the node's own. The engine may test them in any order."""
    found = []
    while node.parent and not isinstance(node.parent, exp.Query) and not lineage.is_aggregate(node.parent):
        if isinstance(node.parent, exp.And):
            found.append((node.parent.right if node.arg_key == "this" else node.parent.left).copy())
        node = node.parent
    return found


def _check_extreme(node: Node, amounts: AmountTracer, checks: RuntimeChecks) -> None:
    value = node.expression if isinstance(node, (exp.ArgMin, exp.ArgMax)) else first_argument(node)
    if (amount := amounts.of(value)) and amount.units:
        checks.add(lineage.whole_call(node), _differ(node, value, amount.units), _ranking_note(amount))


def _ranking(order: Node, partition: list[Node], amounts: AmountTracer) -> tuple[Node, str] | None:
    """The condition that an order compares unlike amounts, and the note on it."""
    for ordered in order.expressions:
        key = lineage.named_output(ordered.this)
        if any(isinstance(part, exp.Window) for part in parts_of(key)):
            return None
        if (amount := amounts.of(key)) and amount.units:
            return _differ_in_partition(partition, key, amount.units), _ranking_note(amount)
        partition = [*partition, key]
    return None


def _check_window_order(window: exp.Window, amounts: AmountTracer, checks: RuntimeChecks) -> None:
    named = (window.parent_select.args.get("windows") or ()) if window.parent_select else ()
    clauses = [window, *(each for each in named if each.name == window.alias)]
    order = next((each.args["order"] for each in clauses if each.args.get("order")), None)
    partition = [key for each in clauses for key in each.args.get("partition_by") or ()]
    if order and (found := _ranking(order, partition, amounts)):
        checks.add(window, *found)


def _check_order(select: exp.Select, amounts: AmountTracer, checks: RuntimeChecks) -> None:
    order = select.args["order"]
    if found := _ranking(order, [], amounts):
        order.append("expressions", exp.Ordered(this=(last_key := exp.true()), nulls_first=False))
        checks.add(last_key, *found)
