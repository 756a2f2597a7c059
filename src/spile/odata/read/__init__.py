"""Reads of OData rows: pages, single rows and full scans, each verified against the request.

A list is read in these steps:
1. `asked_conditions` and `implied_conditions` give a `RowSource` its filter and search.
2. `query` reads one page of it, and `scan` all of it. `long_filters` and `long_pages` split a request that is
   too large for the service.
3. `condition_check` compares the rows with the `filter_terms`, and `condition_proofs` probes for the rows not
   in hand. `order_check` checks their order, and `counts` their end.
4. `local_filter` applies the terms that the service does not.

What these steps find out about a set is kept in its `Capabilities`.
"""
