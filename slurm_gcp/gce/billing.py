"""The Cloud Billing catalogue of Compute Engine's list prices."""

import json
from collections.abc import Iterator

from googleapiclient.discovery_cache import get_static_doc

from slurm_gcp.config.schema import Config
from slurm_gcp.gce.client import Client
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.errors import Invalid
from slurm_gcp.model.prices import Sku

_COMPUTE_ENGINE = "services/6F81-5844-456A"
_FIELDS = (
    "skus(description,serviceRegions,pricingInfo/pricingExpression(usageUnit,tieredRates)),"
    "nextPageToken"
)


class Billing:
    def __init__(self, client: Client, config: Config) -> None:
        self._client = client
        self._root = config.billing_endpoint or f"https://cloudbilling.{config.universe_domain}"

    def skus(self, currency: str) -> Iterator[Sku]:
        """Yield every SKU that has a price. The API has no filter."""
        document = json.loads(get_static_doc("cloudbilling", "v1")) | {"rootUrl": f"{self._root}/"}
        # Given a client certificate, the library would go there in place of our root.
        document.pop("mtlsRootUrl", None)
        skus = self._client.service(document).services().skus()
        parameters = {"parent": _COMPUTE_ENGINE, "currencyCode": currency, "fields": _FIELDS}
        while True:
            page = self._client.send("skus.list", skus.list, parameters)
            try:
                yield from filter(None, map(_sku, page.get("skus", ())))
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise Invalid(f"the Cloud Billing catalogue cannot be read: {error!r}") from None
            if not page.get("nextPageToken"):
                return
            parameters["pageToken"] = page["nextPageToken"]


def _sku(answer: Json) -> Sku | None:
    expression = (answer.get("pricingInfo") or [{}])[-1].get("pricingExpression", {})
    if not expression.get("tieredRates"):
        return None
    # A first tier may be free.
    money = expression["tieredRates"][-1]["unitPrice"]
    price = int(money.get("units", 0)) + money.get("nanos", 0) / 10**9
    regions = tuple(answer.get("serviceRegions", ()))
    return Sku(str(answer["description"]), regions, expression["usageUnit"], price)
