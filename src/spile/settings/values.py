"""The types of value that settings have, read as people type them."""

import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    SecretStr,
)

from spile.settings.addresses import require_http_url
from spile.util.globs import check_one_name


def lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def split_list(value: Any) -> Any:
    """Return a list's items, or those of comma-separated text, stripped and without empty ones."""
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list):
        return value
    stripped = [item.strip() if isinstance(item, str) else item for item in items]
    return [item for item in stripped if item != ""]


def _split_patterns(value: Any) -> Any:
    """Split a list of patterns. Refuse one that can match nothing, since it would hide nothing."""
    names = split_list(value)
    for name in names if isinstance(names, list) else ():
        check_one_name(str(name))
        if isinstance(value, str) and "," not in value and re.search(r"\s", name):
            raise ValueError(
                f"{name!r} is not one name. Separate names with commas;"
                " a lone name with a space needs one at its end"
            )
    return names


def _split_scopes(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _one_scope(name: str) -> str:
    if not re.fullmatch(r"[!#-\[\]-~]+", name):
        raise ValueError(f"{name!r} is not one scope: it must hold no space, quote or letter outside ASCII")
    return name


def reveal(secret: SecretStr | None) -> str:
    """Return a secret's text, or an empty string if it is not set."""
    return secret.get_secret_value() if secret else ""


def _require_secret_url(secret: SecretStr) -> SecretStr:
    url = require_http_url(secret.get_secret_value())
    if not re.fullmatch(r"[!-~]+", url):
        raise ValueError("holds a space or a letter outside ASCII. Copy the address again")
    return SecretStr(url)


AnyCase = BeforeValidator(lower_case)
Names = Annotated[list[str], BeforeValidator(split_list)]
Patterns = Annotated[list[str], BeforeValidator(_split_patterns)]
Scope = Annotated[str, AfterValidator(_one_scope)]
Scopes = Annotated[list[Scope], BeforeValidator(_split_scopes)]
SecretUrl = Annotated[SecretStr, AfterValidator(_require_secret_url)]
Url = Annotated[str, AfterValidator(require_http_url)]


class SettingsSection(BaseModel):
    """The base of every table of settings: frozen, and strict about unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True, hide_input_in_errors=True
    )
