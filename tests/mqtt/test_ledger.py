"""The ledger against a model of a broker, with crashes and lost packets at any moment."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from streamest_connectors.mqtt.ledger import Ledger
from streamest_connectors.mqtt.subscriber import Message

STEPS = ["receive", "receive", "commit", "commit", "store", "read_acks", "reconnect", "crash"]


class World:
    """A message's `arrived` is its serial number, which the ledger does not look at."""

    def __init__(self, reuses_ids, timed):
        self.reuses_ids, self.timed = reuses_ids, timed
        self.sent, self.in_flight, self.stored, self.position = 0, {}, [], {}
        self.crash()

    def crash(self):
        self.ledger = Ledger(self.position, self.timed)
        self.reconnect()

    def reconnect(self):
        self.acknowledged = self.confirmed = 0
        self.acks = []
        self.resend = [message._replace(is_resent=True) for message in self.in_flight.values()]
        self.ledger.use(self)

    def acknowledge(self, packets):
        assert all(self.in_flight[packet].arrived in self.stored for packet in packets)
        self.acks.append(packets)
        self.acknowledged += 1

    def read_acks(self):
        for packet in self.acks.pop(0) if self.acks else ():
            del self.in_flight[packet]
        self.confirmed = self.acknowledged - len(self.acks)

    def receive(self):
        if self.resend:
            return self.ledger.enter([self.resend.pop(0)])
        self.sent += 1
        free = (number for number in itertools.count(1) if number not in self.in_flight)
        packet = next(free) if self.reuses_ids else self.sent
        payload = b"%d" % (self.sent if self.timed else 7)
        self.in_flight[packet] = Message("a", payload, self.sent, packet, False, True)
        self.ledger.enter([self.in_flight[packet]])

    def store(self):
        """The output's commit, of which the source has yet to hear."""
        fresh = self.ledger.uncommitted[len(self.stored) - self.ledger.committed :]
        self.stored += [message.arrived for message in fresh]
        self.position = self.ledger.position()

    def commit(self):
        self.store()
        self.ledger.commit(self.position["count"])

    def play(self, steps):
        for step in steps:
            getattr(self, step)()
        while self.resend:
            self.receive()
        self.commit()
        while self.acks:
            self.read_acks()
        assert not self.in_flight
        return self


@settings(max_examples=300)
@given(st.lists(st.sampled_from(STEPS), min_size=20, max_size=60), st.integers(0, 2))
def test_each_message_counts_once(steps, case):
    world = World(reuses_ids=case == 2, timed=case > 0).play(steps)
    assert world.stored == list(range(1, world.sent + 1))


@settings(max_examples=300)
@given(st.lists(st.sampled_from(STEPS), min_size=20, max_size=60))
def test_none_is_lost_once_a_broker_is_seen_to_reuse_ids(steps):
    seen = ["receive", "commit", "read_acks", "receive", "commit"]
    world = World(reuses_ids=True, timed=False).play(seen + steps)
    assert set(world.stored) == set(range(1, world.sent + 1))
