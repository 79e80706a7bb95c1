"""A campaign's rounds in the store."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from al_workflows.stores.archive import Archive, make_key
from al_workflows.stores.dft_documents import BatchDoc, CampaignDoc, Order

_ORDERS = TypeAdapter(list[Order])
# Each round needs all the earlier orders. A blob never changes, so a process reads it once.
_orders_by_blob: dict[str, list[Order]] = {}


def campaign_key(name: str) -> str:
    """Return the key of the campaign with this name."""
    return make_key("campaign", name)


def put_orders(archive: Archive, orders: Sequence[Order]) -> str:
    """Store orders, and return their blob's key."""
    return archive.blobs.put(_ORDERS.dump_json(list(orders)))


def get_orders(archive: Archive, batch: BatchDoc) -> list[Order]:
    """Return a round's orders, in the order that they were picked."""
    if batch.orders not in _orders_by_blob:
        _orders_by_blob[batch.orders] = _ORDERS.validate_json(archive.blobs.get(batch.orders))
    return list(_orders_by_blob[batch.orders])


def get_rounds(archive: Archive, campaign: CampaignDoc) -> list[BatchDoc]:
    """Return a campaign's rounds, first to last."""
    found = {batch.key: batch for batch in archive.search(BatchDoc, uuid={"$in": campaign.rounds})}
    return [found[key] for key in campaign.rounds]
