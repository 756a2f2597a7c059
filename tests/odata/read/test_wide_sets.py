"""The default columns and the schemas of the corpus's wide sets. The expected columns are model-labelled."""

from functools import cache

import pytest

from spile.odata.edmx import parse_model
from spile.odata.paths import Scope
from spile.odata.read.default_columns import DEFAULT_COLUMNS, default_fields, name_fields
from tests.support.harness import agent_for
from tests.support.shared_data import shared

WANTED = {
    "s4-v2-API_BUSINESS_PARTNER": {
        "A_BusinessPartner": "BusinessPartnerFullName BusinessPartnerCategory Customer Supplier",
        "A_BusinessPartnerAddress": "StreetName HouseNumber PostalCode CityName Country Region",
        "A_Customer": "CustomerFullName CustomerAccountGroup DeletionIndicator",
        "A_Supplier": "SupplierFullName SupplierAccountGroup PostingIsBlocked",
        "A_CustomerCompany": "ReconciliationAccount PaymentTerms",
        "A_CustomerSalesArea": "Currency CustomerPaymentTerms CustomerGroup",
        "A_SupplierCompany": "ReconciliationAccount PaymentTerms PaymentBlockingReason",
    },
    "s4-v2-API_SALES_ORDER_SRV": {
        "A_SalesOrder": "SalesOrderType SoldToParty SalesOrderDate TotalNetAmount TransactionCurrency",
        "A_SalesOrderItem": "Material SalesOrderItemText RequestedQuantity RequestedQuantityUnit NetAmount",
    },
    "s4-v4-CE_SALESORDER_0001": {
        "SalesOrder": "SoldToParty TotalNetAmount OverallSDProcessStatus RequestedDeliveryDate",
        "SalesOrderItem": "Product RequestedQuantity NetAmount Plant",
    },
    "s4-v2-API_PRODUCT_SRV": {
        "A_Product": "ProductType ProductGroup BaseUnit",
        "A_ProductPlant": "MRPType ProcurementType PurchasingGroup ProfitCenter",
        "A_ProductValuation": "StandardPrice MovingAveragePrice Currency ValuationClass",
    },
    "s4-v2-API_PURCHASEREQ_PROCESS_SRV": {"A_PurchaseRequisitionItem": "Material RequestedQuantity Plant"},
    "s4-v2-API_OUTBOUND_DELIVERY_SRV": {
        "A_OutbDeliveryHeader": "ShipToParty DeliveryDate OverallGoodsMovementStatus",
        "A_OutbDeliveryItem": "Material ActualDeliveryQuantity DeliveryQuantityUnit Plant",
    },
    "s4-v2-API_ENTERPRISE_PROJECT_SRV": {
        "A_EnterpriseProject": "Project ProjectDescription ProcessingStatus"
    },
    "b1-v4-ServiceLayer": {
        "Orders": "DocNum CardCode CardName DocDate DocTotal DocumentStatus",
        "Invoices": "DocNum CardName DocDueDate DocTotal",
        "BusinessPartners": "CardName CardType City Country CurrentAccountBalance",
        "Items": "ItemName ItemsGroupCode QuantityOnStock",
        "JournalEntries": "Number ReferenceDate Memo",
    },
    "sfsf-v2-ECEmploymentInformation": {
        "EmpJob": "jobTitle company department managerId emplStatus",
        "EmpEmployment": "startDate endDate",
    },
    "sfsf-v2-ECPersonalInformation": {"PerPersonal": "firstName lastName"},
    "sfsf-v2-ECPositionManagement": {"Position": "externalName_defaultValue department effectiveStatus"},
    "sfsf-v2-ECTimeOff": {"EmployeeTime": "userId timeType startDate endDate quantityInDays approvalStatus"},
    "sfsf-v2-PLTUserManagement": {"User": "defaultFullName email department status"},
    "gateway-v2-GWSAMPLE_BASIC": {"ProductSet": "Name Category Price CurrencyCode"},
}


@cache
def model_of(document):
    return parse_model(shared(f"corpus/metadata/{document}.xml").read_bytes())


@pytest.mark.parametrize(("document", "name"), [(each, name) for each in WANTED for name in WANTED[each]])
def test_a_list_shows_what_a_consultant_looks_for(document, name):
    model = model_of(document)
    shown = {each.name for each in default_fields(Scope.of(model, model.sets[name]))}
    assert set(WANTED[document][name].split()) - shown == set()
    assert len(shown) <= DEFAULT_COLUMNS + 2  # the last amount may bring its units


@pytest.mark.parametrize(
    ("document", "name", "fields"),
    [
        ("s4-v2-API_BUSINESS_PARTNER", "A_Customer", ("CustomerFullName",)),
        ("s4-v2-API_BUSINESS_PARTNER", "A_CustomerCompany", ()),
        ("s4-v2-API_SALES_ORDER_SRV", "A_SalesOrderItem", ("SalesOrderItemText",)),
        ("gateway-v2-GWSAMPLE_BASIC", "BusinessPartnerSet", ("CompanyName",)),
        ("gateway-v2-GWSAMPLE_BASIC", "ContactSet", ("FirstName", "LastName")),
    ],
)
def test_a_row_is_named_as_people_know_it(document, name, fields):
    model = model_of(document)
    assert name_fields(Scope.of(model, model.sets[name])) == fields


async def test_a_very_wide_schema_names_every_field_and_the_way_to_the_rest(tmp_path):
    service = {"metadata": shared("corpus/metadata/b1-v4-ServiceLayer.xml")}
    async with agent_for(tmp_path, "http://127.0.0.1/b1s/v2", service=service) as agent:
        text = await agent.text("describe_entity", entitySet="Orders")
        full = await agent.text("describe_entity", entitySet="Orders", full=True)
        lines = await agent.text("describe_entity", entitySet="Orders/DocumentLines")
        codes = await agent.text("describe_entity", entitySet="Orders/DocObjectCode")
    model = model_of("b1-v4-ServiceLayer")
    assert len(text) <= 8500
    assert set(model.type_of(model.sets["Orders"]).properties) <= set(text.replace(",", " ").split())
    assert "BoStatus is one of bost_Open|" in text
    assert "describe Orders/FIELD" in text.replace("sales.", "")
    assert "ItemCode string" in lines
    assert "ItemCode string" in full
    assert "|oPurchaseOrders|" in codes
