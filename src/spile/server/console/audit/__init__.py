"""The parts of the audit page: its statistics, its chart, its export, and the check of who sees a key."""
