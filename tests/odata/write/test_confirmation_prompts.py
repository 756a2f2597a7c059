"""What the person at the client reads of a write, on each backend."""


async def test_a_prompt_names_rows_and_says_what_deleted_parts_hold(sales_writer, new_order, new_customer):
    changes = [
        {"op": "update", "entitySet": "Customers", "key": new_customer, "data": {"creditLimit": 5000}},
        {"op": "delete", "entitySet": "Orders", "key": new_order},
    ]
    await sales_writer.call("apply_changes", changes=changes)
    (prompt,) = sales_writer.client.questions
    assert "2 steps: delete 1 in Orders, update 1 in Customers.\nStep 2, destroys data:" in prompt
    assert "Row: Old\n  creditLimit: 5.00 -> 5,000.00 (+99,900%)" in prompt
    assert prompt.count("price 1.50 EUR") == 2
    assert "HUSH" not in prompt.upper()
