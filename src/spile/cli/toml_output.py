"""The TOML that `spile init` and `spile client-config` write. The standard library only reads it."""

import json
import re
from typing import Any


def toml_value(value: Any) -> str:
    """Return a value in TOML's syntax, on one line."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{toml_key(key)} = {toml_value(each)}" for key, each in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else toml_value(name)
