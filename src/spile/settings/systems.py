"""The settings of one system: where it is, and how to log on."""

# ruff: noqa: RUF012 - pydantic copies defaults, and ruff does not see that Section is a model

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, SecretStr, field_validator, model_validator

from spile.core.system_identity import SystemIdentity
from spile.settings.addresses import host_of, is_loopback, require_http_url, split_system_url
from spile.settings.values import AnyCase, Names, Patterns, SettingsSection, Url, split_list

AuthKind = Literal[
    "none",
    "basic",
    "bearer",
    "oauth2-cc",
    "oauth2-password",
    "oauth2-refresh",
    "oauth2-user",
    "browser",
    "oauth2-code",
    "kerberos",
]
# With these, Spile acts as the person at this machine.
PERSONAL_KINDS = ("browser", "oauth2-code", "kerberos")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CALLBACK = r"http://(localhost|127\.0\.0\.1)(:\d+)?(/[^?#]*)?"
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_REQUIRED_BY_KIND = {
    "basic": ("username",),
    "bearer": ("token",),
    "oauth2-cc": ("client_secret",),
    "oauth2-password": ("username", "password"),
    "oauth2-refresh": ("refresh_token",),
}


def login_command(system: str) -> str:
    """Return the command that logs on to a system, as a message names it."""
    return f"`spile login {system}`"


class Auth(SettingsSection):
    """A system's `auth` table: the credentials with which Spile logs on."""

    kind: Annotated[AuthKind | None, AnyCase] = None  # None: implied by what else is set
    username: str | None = None
    password: SecretStr | None = None
    token: SecretStr | None = None
    token_url: Url | None = None
    client_id: str | None = None
    client_secret: SecretStr | None = None
    scope: str | None = None
    refresh_token: SecretStr | None = None
    authorization_code: SecretStr | None = None
    redirect_uri: str | None = None
    service_key_file: Path | None = None
    issuer: Url | None = None
    service_principal: str | None = Field(None, pattern=r"^[^/\s]+/\S+$")

    @property
    def method(self) -> AuthKind:
        """The kind of logon: `kind` if it is set, else the one that the other settings imply."""
        if self.kind:
            return self.kind
        if self.issuer:
            return "oauth2-code"
        if self.token_url or self.client_id or self.client_secret or self.service_key_file:
            if self.refresh_token:
                return "oauth2-refresh"
            return "oauth2-password" if self.username else "oauth2-cc"
        if self.token:
            return "bearer"
        return "basic" if self.username or self.password else "none"

    @field_validator("token")
    @classmethod
    def _bare_token(cls, token: SecretStr | None) -> SecretStr | None:
        if token is None:
            return None
        bare = re.sub(r"(?i)^bearer +", "", token.get_secret_value().strip())
        if _CONTROL.search(bare):
            raise ValueError("holds a line break or another control character")
        return SecretStr(bare)

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if self.kind is None and self.token and (self.username or self.method != "bearer"):
            raise ValueError(
                "has a token and other credentials. Remove one, or choose with kind (SPILE_AUTH)"
            )
        needs = _REQUIRED_BY_KIND.get(self.method, ())
        if self.method == "oauth2-code":
            needs = ("issuer", "client_id")
            self._check_callback()
        elif self.method.startswith("oauth2"):
            needs = ("token_url", "client_id", *needs)
        in_key = ("token_url", "issuer", "client_id", "client_secret") if self.service_key_file else ()
        if missing := [name for name in needs if name not in in_key and not getattr(self, name)]:
            raise ValueError(f"{self.method} also needs {' and '.join(missing)}")
        return self

    def _check_callback(self) -> None:
        if self.redirect_uri and not re.fullmatch(_CALLBACK, require_http_url(self.redirect_uri)):
            raise ValueError("redirect_uri must be on this machine, such as http://localhost:8080/callback")


class System(SettingsSection):
    """The settings that every kind of system has."""

    url: str = ""
    destination: str | None = None
    auth: Auth = Field(default_factory=Auth)
    client: str | None = None
    language: str | None = None
    headers: dict[str, SecretStr] = {}
    ca_file: Path | None = None
    client_cert: Path | None = None
    client_key: Path | None = None
    client_key_password: SecretStr | None = None
    proxy: SecretStr | None = None
    timeout_ms: PositiveInt | None = None
    write: bool | None = None
    production: bool = False
    hints: str = ""

    @property
    def auth_method(self) -> AuthKind:
        return self.auth.method

    @property
    def has_address(self) -> bool:
        """Whether it can be reached, and not only described from a file or a project."""
        return bool(self.url or self.destination or self.auth.service_key_file)

    @property
    def has_personal_logon(self) -> bool:
        return self.auth_method in PERSONAL_KINDS

    @property
    def has_stored_logon(self) -> bool:
        """Whether the credentials come from `spile login`."""
        return self.auth_method in ("browser", "oauth2-code")

    @property
    def identity(self) -> SystemIdentity:
        """The URL, destination and client, which are equal for two entries that lead to the same data."""
        return SystemIdentity(self.url.rstrip("/"), self.destination or "", self.client or "")

    @model_validator(mode="before")
    @classmethod
    def _split_url(cls, given: Any) -> Any:
        return (
            split_system_url(given)
            if isinstance(given, dict) and isinstance(given.get("url"), str)
            else given
        )

    @field_validator("client")
    @classmethod
    def _three_digits(cls, client: str | None) -> str | None:
        if client and not re.fullmatch(r"[0-9]{1,3}", client.strip()):
            raise ValueError("must be a number of up to three digits")
        return client.strip().zfill(3) if client else None

    @field_validator("language")
    @classmethod
    def _upper_case(cls, language: str | None) -> str | None:
        # SAP's one-letter codes tell languages apart by letter case.
        code = (language or "").strip()
        return (code.upper() if len(code) == 2 else code) or None

    @field_validator("headers")
    @classmethod
    def _valid_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name) or _CONTROL.search(value.get_secret_value()):
                raise ValueError(f"{name!r} is not a valid HTTP header, by its name or its value")
        return headers

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        if self.destination:
            if "://" in self.url:
                raise ValueError("with a destination, url is a path on it, such as /sap/opu/odata/sap/ZSRV")
            if self.auth.method != "none":
                raise ValueError("a destination brings its own credentials, so leave auth out")
        elif self.url and not (self.auth.service_key_file and self.url.startswith("/")):
            try:
                require_http_url(self.url)
            except ValueError as error:
                raise ValueError(f"url {error}") from None
        return self

    @model_validator(mode="after")
    def _check_password(self) -> Self:
        # It would count as a failed logon. But the mock users of a local CAP server have none.
        if self.auth.method == "basic" and self.auth.password is None and not is_loopback(host_of(self.url)):
            raise ValueError("basic also needs password, which may be empty")
        return self


class ServiceSettings(System):
    """The settings of one OData service."""

    metadata: Path | None = None
    annotations: Annotated[list[Path], BeforeValidator(split_list)] = []


class GatewaySettings(System):
    """The settings of an SAP Gateway, whose catalog lists its services."""

    services: Names = ["*"]
    exclude: Patterns = []


class AbapSettings(System):
    """The settings of an ABAP system that is reached through ADT."""

    services: Names = []  # of its OData services, those that the OData tools reach with this logon

    @property
    def auth_method(self) -> AuthKind:
        # ADT turns away a token that names no user.
        for_no_user = (
            self.auth.kind is None and self.auth.method == "oauth2-cc" and self.auth.service_key_file
        )
        return "oauth2-user" if for_no_user else self.auth.method

    def as_gateway(self) -> "AbapGatewaySettings":
        auth = (
            self.auth.model_copy(update={"kind": self.auth_method})
            if self.auth_method != self.auth.method
            else self.auth
        )
        values: dict[str, Any] = {**dict(self), "auth": auth}
        return AbapGatewaySettings.model_construct(**values)


class AbapGatewaySettings(GatewaySettings):
    """The Gateway of an ABAP system whose settings name `services`."""
