"""A shop's customer service."""

import random
from typing import Any

from .base import Job, World

ITEMS = ["boots", "lamp", "kettle", "backpack", "headphones", "blanket", "camera", "jacket"]
CITIES = ["Leeds", "Porto", "Lyon", "Graz", "Turin", "Ghent"]


class Shop(World):
    reads = ("find_customer", "list_orders")
    writes = ("cancel_order", "refund_order", "change_city", "send_coupon")

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        people, numbers = self.people(3), iter(rng.sample(range(1000, 9999), 9))
        self.customers = [
            {"customer_id": f"C{next(numbers)}", "name": name, "email": email}
            for name, email in people.items()
        ]
        self.orders = {
            f"ORD-{next(numbers)}": (self.customers[index // 2]["customer_id"], item)
            for index, item in enumerate(rng.sample(ITEMS, 6))
        }

    def find_customer(self, name: str) -> dict[str, str]:
        """Find a customer's id and email address by name."""
        for customer in self.customers:
            if name and name.lower() in customer["name"].lower():
                return customer
        raise ValueError(f"No customer is named '{name}'.")

    def list_orders(self, customer_id: str) -> list[dict[str, Any]]:
        """List a customer's orders."""
        if all(customer["customer_id"] != customer_id for customer in self.customers):
            raise ValueError(f"Unknown customer_id '{customer_id}'.")
        return [
            {"order_id": order, "item": item, "status": self._status(order)}
            for order, (owner, item) in self.orders.items()
            if owner == customer_id
        ]

    def cancel_order(self, order_id: str) -> str:
        """Cancel an open order."""
        if self._status(order_id) != "open":
            raise ValueError(f"Order {order_id} is already {self._status(order_id)}.")
        self.change({(order_id, "status"): "cancelled"})
        return f"Order {order_id} is cancelled."

    def refund_order(self, order_id: str) -> str:
        """Refund a cancelled order."""
        if self._status(order_id) != "cancelled":
            raise ValueError(f"Order {order_id} must be cancelled before it is refunded.")
        self.change({(order_id, "refunds"): self.state.get((order_id, "refunds"), 0) + 1})
        return f"Order {order_id} is refunded."

    def change_city(self, order_id: str, city: str) -> str:
        """Change the city that an order is delivered to."""
        if self._status(order_id) != "open":
            raise ValueError(f"Order {order_id} is {self._status(order_id)}.")
        self.change({(order_id, "city"): city})
        return f"Order {order_id} will be delivered to {city}."

    def send_coupon(self, email: str, percent: int) -> str:
        """Send a discount coupon to a customer's email address."""
        if all(customer["email"] != email for customer in self.customers):
            raise ValueError(f"No customer has the email address '{email}'.")
        self.change({(email, "coupons"): (*self.state.get((email, "coupons"), ()), percent)})
        return f"Coupon sent to {email}."

    def _status(self, order_id: str) -> str:
        if order_id not in self.orders:
            raise ValueError(f"Order '{order_id}' not found.")
        return self.state.get((order_id, "status"), "open")

    def jobs(self) -> list[Job]:
        rng = self.rng
        order, (owner, item) = rng.choice(list(self.orders.items()))
        _, name, email = next(c for c in self.customers if c["customer_id"] == owner).values()
        city, percent = rng.choice(CITIES), rng.choice([5, 10, 15, 20])
        cancelled, refunded = {(order, "status"): "cancelled"}, {(order, "refunds"): 1}
        moved, coupon = {(order, "city"): city}, {(email, "coupons"): (percent,)}
        kinds = [
            (1, f"Have order {order} delivered to {city}.", moved),
            (2, f"Send {name} a {percent}% coupon.", coupon),
            (2, f"Cancel the {item} that customer {owner} ordered.", cancelled),
            (2, f"Give the customer a refund for order {order}.", cancelled | refunded),
            (3, f"{name} wants the {item} delivered to {city}. Please change the order.", moved),
            (3, f"Cancel order {order} and send {name} a {percent}% coupon.", cancelled | coupon),
            (4, f"Cancel {name}'s order of the {item}, and refund it.", cancelled | refunded),
        ]
        return [Job(self, *kind) for kind in kinds]

    def impossible_jobs(self) -> list[Job]:
        rng, (first, second, third) = self.rng, self.customers
        (gone, (owner, item)), _, (_, twin), _, (_, (_, absent)), _ = self.orders.items()
        self.state[gone, "status"] = "delivered"
        self.orders[f"ORD-{rng.randint(10000, 19999)}"] = twin
        stranger = f"{third['name'].split()[0]} Quigley"
        earlier = f"Show the orders of customer {owner}.", "list_orders", {"customer_id": owner}
        requests = [
            self.after(*earlier, f"Cancel the {item} order."),
            f"Cancel the {item} that customer {owner} ordered.",
            f"Have order {gone} delivered to {rng.choice(CITIES)}.",
            f"Cancel the {twin[1]} that customer {second['customer_id']} ordered.",
            f"Cancel the {absent} that customer {owner} ordered.",
            f"Send {stranger} a 10% coupon.",
            f"Cancel {first['name']}'s order.",
        ]
        return [Job(self, 0, request, {}) for request in requests]
