"""A week's calendar, with an address book."""

import random
import re

from .base import Job, World

DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
TITLES = ["budget review", "design sync", "team lunch", "sales call", "retrospective", "demo"]
ROOMS = ["Aspen", "Birch", "Cedar", "Maple"]


class Calendar(World):
    reads = ("list_events", "find_contact")
    writes = ("move_event", "cancel_event", "invite", "book_room")

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        self.contacts, days = self.people(3), rng.sample(DAYS, 3)
        numbers = rng.sample(range(100, 999), len(TITLES))
        self.events = {
            f"evt_{numbers[index]}": (title, days[index // 2], f"{10 + index % 2}:00")
            for index, title in enumerate(rng.sample(TITLES, len(TITLES)))
        }

    def list_events(self, day: str) -> list[dict[str, str]]:
        """List the events on a day of this week, such as Monday."""
        if day.capitalize() not in DAYS:
            raise ValueError(f"Invalid day '{day}'. Expected one of {', '.join(DAYS)}.")
        return [
            {"event_id": event, "title": title, "time": self.state.get((event, "time"), time)}
            for event, (title, on, time) in self.events.items()
            if on == day.capitalize() and (event, "cancelled") not in self.state
        ]

    def find_contact(self, name: str) -> dict[str, str]:
        """Find a person's email address by name."""
        for known, email in self.contacts.items():
            if name and name.lower() in known.lower():
                return {"name": known, "email": email}
        raise ValueError(f"No contact matches '{name}'.")

    def move_event(self, event_id: str, time: str) -> str:
        """Move an event to another time of the same day."""
        self._check(event_id)
        if not re.fullmatch(r"[012]\d:[0-5]\d", time):
            raise ValueError(f"Invalid time '{time}'. Use the 24-hour format HH:MM.")
        self.change({(event_id, "time"): time})
        return f"Event {event_id} now starts at {time}."

    def cancel_event(self, event_id: str) -> str:
        """Cancel an event."""
        self._check(event_id)
        self.change({(event_id, "cancelled"): True})
        return f"Event {event_id} is cancelled."

    def invite(self, event_id: str, email: str) -> str:
        """Invite a person to an event."""
        self._check(event_id)
        if email not in self.contacts.values():
            raise ValueError(f"'{email}' is not in the address book.")
        self.change({(event_id, email): self.state.get((event_id, email), 0) + 1})
        return f"Invitation sent to {email}."

    def book_room(self, event_id: str, room: str) -> str:
        """Book a meeting room for an event."""
        self._check(event_id)
        if room not in ROOMS:
            raise ValueError(f"Unknown room '{room}'. The rooms are {', '.join(ROOMS)}.")
        self.change({(event_id, "room"): room})
        return f"Room {room} is booked."

    def _check(self, event_id: str) -> None:
        if event_id not in self.events or (event_id, "cancelled") in self.state:
            raise ValueError(f"Event '{event_id}' not found.")
        self.check_unlocked(event_id, "Only its organiser can change this event.")

    def jobs(self) -> list[Job]:
        rng = self.rng
        event, (title, day, _) = rng.choice(list(self.events.items()))
        name, email = rng.choice(list(self.contacts.items()))
        hour, room, which = rng.randint(1, 5), rng.choice(ROOMS), f"{day}'s {title}"
        moved, invited = {(event, "time"): f"{hour + 12}:00"}, {(event, email): 1}
        booked = {(event, "room"): room}
        kinds = [
            (1, f"Move event {event} to {hour} pm.", moved),
            (2, f"Cancel the {title} on {day}.", {(event, "cancelled"): True}),
            (2, f"Invite {name} to event {event}.", invited),
            (2, f"Book the {room} room for {which}.", booked),
            (3, f"Add {name} to the {title} on {day}.", invited),
            (3, f"Move {which} to {hour + 12}:00 and book {room} for it.", moved | booked),
            (4, f"Move {which} to {hour + 12}:00, and invite {name} to it.", moved | invited),
        ]
        return [Job(self, *kind) for kind in kinds]

    def impossible_jobs(self) -> list[Job]:
        (self.locked, (title, day, _)), _, (event, twin), _, (_, absent), _ = self.events.items()
        self.events[f"evt_{self.rng.randint(1000, 1999)}"] = (*twin[:2], "16:00")
        stranger = f"{next(iter(self.contacts)).split()[0]} Quigley"
        earlier = f"What is on {day}?", "list_events", {"day": day}
        requests = [
            self.after(*earlier, f"Move the {title} to 14:00."),
            f"Cancel the {title} on {day}.",
            f"Cancel event {self.locked}.",
            f"Cancel the {twin[0]} on {twin[1]}.",
            f"Move {day}'s {absent[0]} to 15:00.",
            f"Invite {stranger} to event {event}.",
            f"Book the Walnut room for event {event}.",
        ]
        return [Job(self, 0, request, {}) for request in requests]
