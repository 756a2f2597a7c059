"""The description of an object that is to be created, and the XML document that creates it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from html import escape

from msgspec import Struct

from spile.abap.forms.json_form import CORE_NAMESPACE


class BindingSettings(Struct, frozen=True):
    """The service that a service binding exposes, and its protocol."""

    definition: str
    service: str
    protocol: str = "V4"  # the OData version
    category: str = "0"  # 0 is for a UI, and 1 for a Web API
    version: str = "0001"


class PackageSettings(Struct, frozen=True):
    """The settings that a subpackage takes from the package above it."""

    software_component: str = ""
    transport_layer: str = ""
    records_changes: bool = False
    language_version: str = ""  # 5 is ABAP for Cloud Development
    is_structure: bool = False  # it can hold only packages
    language: str = ""  # of the logon, in which SAP described the package


class NewObject(Struct, frozen=True, omit_defaults=True):
    """An object to create. The journal stores it, to bring a deleted object back."""

    name: str
    type: str
    package: str  # of a package: the one above it
    description: str
    sources: dict[str, str] = {}  # by include
    group: str = ""
    binding: BindingSettings | None = None
    document: str = ""  # SAP's own XML of a deleted object, which holds more than its JSON

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.type

    @property
    def label(self) -> str:
        return f"{self.name}:{self.type}"


@dataclass(frozen=True, slots=True)
class CreationEnvironment:
    """The facts about the system and the package that a new object's document needs."""

    package: PackageSettings
    language: str = "EN"
    cloud: bool = False  # the object is written in ABAP for Cloud Development
    user: str = ""
    group_uri: str = ""


def _element(name: str, values: Mapping[str, str], content: str = "") -> str:
    listed = "".join(f' {key}="{escape(value)}"' for key, value in values.items())
    return f"<{name}{listed}>{content}</{name}>"


def _named(element: str, name: str) -> str:
    return _element(element, {"adtcore:name": name})


def in_package(new: NewObject, environment: CreationEnvironment) -> str:
    return _named("adtcore:packageRef", new.package)


def in_group(new: NewObject, environment: CreationEnvironment) -> str:
    values = {"adtcore:name": new.group, "adtcore:type": "FUGR/F", "adtcore:uri": environment.group_uri}
    return _element("adtcore:containerRef", values)


def binding_content(new: NewObject, environment: CreationEnvironment) -> str:
    binding = new.binding
    assert binding is not None
    definition = _named("srvb:serviceDefinition", binding.definition)
    content = _element("srvb:content", {"srvb:version": binding.version}, definition)
    kind = {"srvb:type": "ODATA", "srvb:version": binding.protocol, "srvb:category": binding.category}
    return (
        in_package(new, environment)
        + _element("srvb:services", {"srvb:name": binding.service}, content)
        + _element("srvb:binding", kind, _named("srvb:implementation", ""))
    )


def package_content(new: NewObject, environment: CreationEnvironment) -> str:
    above = environment.package
    values = {"pak:packageType": "development", "pak:recordChanges": str(above.records_changes).lower()}
    values["pak:isAddingObjectsAllowed"] = "false"  # it is inverted: with "true", SAP refuses new objects
    values |= {"pak:languageVersion": above.language_version} if above.language_version else {}
    transport = _element("pak:softwareComponent", {"pak:name": above.software_component})
    transport += _element("pak:transportLayer", {"pak:name": above.transport_layer})
    return (
        _named("adtcore:packageRef", new.name)
        + _element("pak:attributes", values)
        + (_named("pak:superPackage", new.package) if new.package else "<pak:superPackage/>")
        + f"<pak:applicationComponent/><pak:transport>{transport}</pak:transport>"
        "<pak:translation/><pak:useAccesses/><pak:packageInterfaces/><pak:subPackages/>"
    )


@dataclass(frozen=True, slots=True)
class CreationFormat:
    """The handler that builds the request which creates an object of one type."""

    root: str  # with its prefix
    namespace: str  # after http://www.sap.com/
    media: str = ""  # of its XML; empty where SAP takes any
    max_name_length: int = 30
    validation: str = "{collection}/validation"
    content: Callable[[NewObject, CreationEnvironment], str] = in_package
    root_attributes: tuple[tuple[str, str], ...] = ()
    cloud_attributes: tuple[tuple[str, str], ...] = ()
    cloud_media: str = ""
    in_cloud: bool = True

    def document(self, new: NewObject, environment: CreationEnvironment, more_content: str = "") -> str:
        values = {
            f"xmlns:{self.root.partition(':')[0]}": f"http://www.sap.com/{self.namespace}",
            "xmlns:adtcore": CORE_NAMESPACE,
            "adtcore:name": new.name,
            "adtcore:type": new.type,
            "adtcore:description": new.description,
            "adtcore:language": environment.language,
            "adtcore:masterLanguage": environment.language,
            **dict(self.root_attributes),
        }
        if self.content is package_content:  # any other type takes the logon's user
            values["adtcore:responsible"] = environment.user
        elif environment.cloud:
            values |= {"adtcore:abapLanguageVersion": "cloudDevelopment", **dict(self.cloud_attributes)}
        body = _element(self.root, values, self.content(new, environment) + more_content)
        return f'<?xml version="1.0" encoding="UTF-8"?>{body}'
