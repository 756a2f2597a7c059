"""The fixed paths of an ABAP system that both the logon and the clients use."""

ADT_CORE_DISCOVERY = "/sap/bc/adt/core/discovery"
LOGOFF = "/sap/public/bc/icf/logoff"
V2_CATALOG = "/sap/opu/odata/IWFND/CATALOGSERVICE;v=2"
