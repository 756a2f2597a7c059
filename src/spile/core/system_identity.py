"""The identity of a backend system, as opposed to the name that the settings give it."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

from spile.util import jsonio


@dataclass(frozen=True)
class SystemIdentity:
    """A system's address, destination and client. Two entries with equal identities lead to the same data.

    A name is no identity: under other settings, the same name can lead to another system.
    """

    address: str
    # Empty if not set. None only for the embedded sample systems, which are known by a fixed address alone.
    destination: str | None = None
    client: str | None = None
    # Tells apart systems that share an address, as behind two Cloud Connectors.
    location: str = ""

    @property
    def parts(self) -> list[str]:
        """The identity in the form that the journal stores for an ABAP write."""
        parts = self.address, self.destination, self.client, self.location or None
        return [each for each in parts if each is not None]

    @property
    def fingerprint(self) -> str:
        """A digest of the identity, which the journal stores for an OData write."""
        return hashlib.sha256(jsonio.encode(self.parts)).hexdigest()

    @cached_property
    def data_fingerprint(self) -> str:
        """A digest that is equal for all ways to the same data, with or without a destination."""
        return replace(self, destination="").fingerprint

    @property
    def label(self) -> str:
        """The identity as a person is shown it. The address loses its query, which can hold a key."""
        facts = {"client": self.client, "destination": self.destination, "location": self.location}
        named = [f"{name} {value}" for name, value in facts.items() if value]
        return ", ".join(filter(None, [self.address.partition("?")[0], *named]))

    def matches(self, stored: str | list[str]) -> bool:
        """Return whether a stored `fingerprint`, or stored `parts`, are those of this system."""
        return stored == (self.fingerprint if isinstance(stored, str) else self.parts)
