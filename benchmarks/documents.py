"""Labelled documents to extract from: real receipts, and two kinds that a seed generates.

A generated document names several things of each type, so that a value must be told from its like.
"""

import json
import random
from collections.abc import Callable
from pathlib import Path

Row = tuple[str, dict[str, str]]

_FIRST = ["Amara", "Jonas", "Mei Ling", "Tomás", "Priya", "Oskar", "Fatima", "Jean-Luc", "Ingrid"]
_LAST = ["Okafor", "van der Berg", "Lindqvist", "Nakamura", "O'Rourke", "Haddad", "Kowalczyk"]
_PLACES = ["Alder", "Harbour", "Kingfisher", "Millbrook", "Northgate", "Quarry", "Saffron", "Tern"]
_TOWNS = ["Ashby", "Dunmore", "East Wick", "Fenton", "Port Ellery", "Stow Heath", "Marlow Cross"]
_MONTHS = ["January", "March", "April", "June", "August", "September", "November"]

DESCRIPTIONS = {
    "receipts": {
        "company": "The full name of the company that issued the receipt",
        "date": "The date of the purchase",
        "address": "The company's full address",
        "total": "The final amount to pay",
    },
    "deliveries": {
        "recipient": "The full name of the company that receives the goods",
        "delivery_address": "The full address to which the goods are delivered",
        "order_number": "The customer's order number",
        "delivery_date": "The date of the delivery",
        "gross_weight": "The gross weight of the shipment, with its unit",
    },
    "tenancies": {
        "tenant": "The tenant's full name",
        "property": "The full address of the rented home",
        "new_rent": "The new monthly rent",
        "start_date": "The date from which the new rent is due",
        "reference": "The tenancy's reference",
    },
}


class _Maker(random.Random):
    def person(self) -> str:
        return f"{self.choice(_FIRST)} {self.choice(_LAST)}"

    def firm(self) -> str:
        trade = self.choice(["Tools", "Foods & Wines", "Print Works", "Marine Supply", "Textiles"])
        return f"{self.choice(_PLACES)} {trade} {self.choice(['Ltd', 'GmbH', 'Co.', '(UK) Ltd'])}"

    def address(self) -> list[str]:
        inner = self.choice([[], [f"Unit {self.randint(1, 40)}"], [f"Floor {self.randint(1, 9)}"]])
        way = self.choice(["Road", "Lane", "Street", "Wharf"])
        street = f"{self.randint(1, 240)} {self.choice(_PLACES)} {way}"
        return [*inner, street, f"{self.randint(10000, 99999)} {self.choice(_TOWNS)}"]

    def dates(self, count: int) -> list[str]:
        month, year = self.randrange(len(_MONTHS)), self.randint(2021, 2026)
        form = self.choice(["{d} {name} {y}", "{name} {d}, {y}", "{d:02}.{m:02}.{y}"])
        days = sorted(self.sample(range(1, 29), count))
        return [form.format(d=day, m=month + 1, name=_MONTHS[month], y=year) for day in days]

    def code(self) -> str:
        letters = "".join(self.choices("ABCDEFGHKLMNPRSTW", k=2))
        return letters + self.choice(["-", "/", "", "-24-"]) + str(self.randint(1000, 999999))


def _delivery(make: _Maker) -> Row:
    recipient, place, order = make.firm(), make.address(), make.code()
    ordered, printed, delivered = make.dates(3)
    net = make.randint(20, 900)
    gross = f"{net + make.randint(2, 40)}.{make.randint(0, 9)} kg"
    parties = [
        [make.choice(["Deliver to:", "Ship to", "CONSIGNEE"]), recipient, *place],
        [make.choice(["Invoice to:", "Bill to", "PAYER"]), make.firm(), *make.address()],
    ]
    parties[0] += make.choice([[], [f"Attn: {make.person()}"], [f"Tel 0{make.getrandbits(30)}"]])
    facts = [
        f"{make.choice(['Your order', 'Customer PO', 'Order no.'])} {order} of {ordered}",
        f"{make.choice(['Delivery note', 'Our ref.', 'Docket'])} {make.code()}",
        f"{make.choice(['Delivered on', 'Delivery:', 'Arrives'])} {delivered}",
        f"Printed {printed}",
    ]
    make.shuffle(parties)
    make.shuffle(facts)
    goods = ["Hex bolts M8", "Oak panels", "Ink, cyan", "Rope 12 mm", "Linen roll", "Olive oil 5 l"]
    items = [f"{make.randint(1, 60)} x {name} {make.code()}" for name in make.sample(goods, 3)]
    weights = make.choice([f"Net {net} kg / Gross {gross}", f"Weight: {gross} gross, {net} kg net"])
    head = [make.firm(), ", ".join(make.address()), "DELIVERY NOTE"]
    lines = [*head, *parties[0], *parties[1], *facts, *items, weights, f"Driver: {make.person()}"]
    values = (recipient, ", ".join(place), order, delivered, gross)
    return "\n".join(lines), dict(zip(DESCRIPTIONS["deliveries"], values, strict=True))


def _tenancy(make: _Maker) -> Row:
    tenant, owner, home, reference = make.person(), make.person(), make.address(), make.code()
    written, reply_by, start = make.dates(3)
    old = make.randint(600, 1900)
    rise = make.randint(20, 140)
    was, new, more = (f"£{amount:,}.00" for amount in (old, old + rise, rise))
    place = ", ".join(home)
    opening = [
        f"We write on behalf of {owner} about the home that you rent at {place}.",
        f"Your landlord, {owner}, has reviewed the rent for {place} and asked us to write.",
    ]
    change = [
        f"From {start} the rent rises by {more}, from {was} to {new} a month.",
        f"You now pay {was} a month. This goes up by {more} to {new}, starting on {start}.",
        f"{new} will be due each month from {start}, in place of {was}.",
    ]
    rest = [
        f"If you disagree, tell us by {reply_by}.",
        f"Your deposit of £{old + 300:,}.00 stays with the scheme, under number {make.code()}.",
        f"Please quote tenancy {reference} with each payment.",
    ]
    make.shuffle(rest)
    body = " ".join([make.choice(opening), make.choice(change), *rest])
    head = [f"{make.choice(_PLACES)} Lettings", *make.address(), written, "", f"Dear {tenant},"]
    text = "\n".join([*head, "", body, "", "Yours sincerely,", make.person()])
    values = (tenant, place, new, start, reference)
    return text, dict(zip(DESCRIPTIONS["tenancies"], values, strict=True))


_MAKERS: dict[str, Callable[[_Maker], Row]] = {"deliveries": _delivery, "tenancies": _tenancy}


def documents(kind: str, data: Path) -> list[Row]:
    """Returns 222 documents of a kind, each with its right values."""
    if kind in _MAKERS:
        return [_MAKERS[kind](_Maker(f"{kind} {seed}")) for seed in range(222)]
    rows = map(json.loads, (data / "receipts.jsonl").read_text(encoding="utf-8").splitlines())
    return [(row.pop("text"), row) for row in rows]
