"""Every setting with its default, except those of a single system."""

# ruff: noqa: RUF012 - pydantic copies defaults, and ruff does not see that Section is a model

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)

from spile.errors import match_name
from spile.settings.folders import cache_folder, state_folder
from spile.settings.systems import AbapGatewaySettings, AbapSettings, GatewaySettings, ServiceSettings, System
from spile.settings.values import (
    AnyCase,
    Names,
    Patterns,
    Scope,
    Scopes,
    SecretUrl,
    SettingsSection,
    Url,
    lower_case,
)

VIEWS = "views"  # the table of the views, and what stands for their service in a full name


class ViewSettings(SettingsSection):
    """A `[views.NAME]` table: a SELECT that statements can use as a table."""

    sql: str = Field(min_length=1)
    description: Annotated[str, AfterValidator(lambda text: " ".join(text.split()))] = ""


class SignIn(SettingsSection):
    """The `[sign_in]` table: the OpenID provider whose tokens Spile accepts."""

    model_config = ConfigDict(str_strip_whitespace=True)

    issuer: str = Field(min_length=1)
    audience: str = Field(min_length=1)
    jwks_url: Url | None = None
    client_id: str | None = None
    client_secret: SecretStr | None = None
    scope: Scopes = []
    required_scope: Scope | None = None
    user_claim: str | None = None
    client_documents: bool = True

    @property
    def scopes(self) -> list[str]:
        """The scopes to ask the provider for."""
        return self.scope or ([self.required_scope] if self.required_scope else [])


class Settings(SettingsSection):
    """All of Spile's settings, validated."""

    services: dict[str, ServiceSettings] = {}
    gateways: dict[str, GatewaySettings] = {}
    abap: dict[str, AbapSettings] = {}
    views: dict[str, ViewSettings] = {}
    project: Path | None = None
    demo: bool = False

    tool_mode: Annotated[Literal["generic", "per-entity", "auto", "compact"], AnyCase] = "generic"
    per_entity_threshold: PositiveInt = 12
    default_top: PositiveInt = 25
    max_top: PositiveInt = 5000
    max_response_bytes: int = Field(50_000, ge=500)
    max_scan_rows: PositiveInt = 100_000
    max_attachment_bytes: PositiveInt = 5_000_000

    write_enabled: bool = False
    entity_allow: Patterns = []
    entity_deny: Patterns = []
    redact_fields: Patterns = []
    reveal_fields: Patterns = []
    read_functions: Patterns = []
    policy_file: Path | None = None
    approval_webhook: SecretUrl | None = None
    audit_file: Path | None = None
    journal_retention_days: PositiveInt = 30

    timeout_ms: PositiveInt = 30_000
    max_retries: NonNegativeInt = 3
    metadata_ttl_ms: NonNegativeInt = 900_000
    embedding_model: str | None = None

    extensions: Names = []
    server_name: str = "spile"
    server_version: str | None = None

    transport: Annotated[Literal["stdio", "http"], AnyCase] = "stdio"
    host: str = "127.0.0.1"
    port: int = Field(3333, ge=0, le=65535)
    public_url: Url | None = None
    api_key: SecretStr | None = Field(None, min_length=1)
    sign_in: SignIn | None = None
    max_sessions: int = Field(2000, ge=2)
    max_concurrent_calls: PositiveInt = 500

    log_level: Annotated[Literal["debug", "info", "warn", "error", "silent"], AnyCase] = "info"
    log_format: Annotated[Literal["text", "json"], AnyCase] = "text"
    state_dir: Path = Field(default_factory=state_folder)
    cache_dir: Path = Field(default_factory=cache_folder)
    files_dir: Path = Field(default_factory=lambda: platformdirs.user_documents_path() / "Spile")
    database_url: SecretStr | None = None
    state_key: SecretStr | None = None

    @field_validator("log_level", mode="before")
    @classmethod
    def _accept_warning(cls, level: Any) -> Any:
        return "warn" if lower_case(level) == "warning" else level

    @field_validator("views")
    @classmethod
    def _check_view_names(cls, views: dict[str, ViewSettings]) -> dict[str, ViewSettings]:
        _check_names(list(views), "views", r"[\w-]+", "hold only letters, digits, _ and -")
        return views

    @model_validator(mode="after")
    def _check_systems(self) -> Self:
        derived = {f"{name}_odata": each.as_gateway() for name, each in self.abap.items() if each.services}
        own = [name for name, each in self.gateways.items() if each != derived.get(name)]
        names = [*self.services, *own, *derived, *self.abap]
        self.gateways.update(derived)
        _check_names(names, "systems", r"[^/\s]+", "not be empty or hold a slash or a space")
        for name, system in self.systems.items():
            described = isinstance(system, ServiceSettings) and system.metadata
            if not (system.has_address or described):
                raise ValueError(f"{name} needs a url or a destination")
        return self

    @model_validator(mode="after")
    def _refuse_shared_personal_logon(self) -> Self:
        is_shared = self.transport == "http" and (self.sign_in or self.api_key)
        for name, system in self.systems.items():
            if is_shared and system.has_personal_logon:
                raise ValueError(
                    f"{name} has a personal logon ({system.auth_method}), so everyone who signs in to this"
                    " server would act as you. Use oauth2-user, a destination or a technical user"
                )
        return self

    @property
    def systems(self) -> dict[str, System]:
        return {**self.services, **self.gateways, **self.abap}

    def view_named(self, name: str) -> str | None:
        """Return the view that a name means, in any letter case and with or without `views.` before it."""
        return (
            match_name(name.strip().casefold().removeprefix(f"{VIEWS}."), self.views) if self.views else None
        )

    def withholding(self, sets: list[str], fields: list[str]) -> Self:
        """Return these settings with more hidden sets and redacted fields."""
        more = {"entity_deny": self.entity_deny + sets, "redact_fields": self.redact_fields + fields}
        return self.model_copy(update=more) if sets or fields else self

    def marked_for_writing(self, system: System) -> bool:
        """Whether a system may be written to. If it is the only one, it need not say so."""
        if system.write is not None:
            return system.write
        return sum(not isinstance(each, AbapGatewaySettings) for each in self.systems.values()) == 1

    def system(self, name: str) -> System | None:
        """Return the settings of a service or system by name; a catalog service is `gateway/SERVICE`."""
        return self.systems.get(name.partition("/")[0])


def _check_names(names: list[str], what: str, pattern: str, rule: str) -> None:
    """Raise for a name that breaks the rule, or that stands twice in any letter case."""
    folded = [name.casefold() for name in names]
    for name in names:
        if not re.fullmatch(pattern, name):
            raise ValueError(f"the name {name!r} must {rule}")
        if folded.count(name.casefold()) > 1:
            raise ValueError(f"two {what} are named {name}. Give each a name of its own")
