"""A bag's messages as the bundles that the node would make of them, with none dropped."""

from collections import deque
from collections.abc import Callable, Iterator

from v3reg_ros.ros.bags.reader import Bag, absolute
from v3reg_ros.ros.bags.survey import tf_roles
from v3reg_ros.ros.messages.intake import Bundle
from v3reg_ros.ros.messages.receiver import Receiver
from v3reg_ros.ros.messages.topics import forms_of

# Bounds the memory where a recorder stamped a whole bag with one time.
_MOST_WAITING = 30


class BagBundles:
    """Give `emit` to a receiver, then take the bundles from `through`."""

    def __init__(self, bag: Bag) -> None:
        self._bag, self._now = bag, 0
        self._waiting: deque[tuple[int, Bundle]] = deque()

    def emit(self, bundle: Bundle) -> None:
        self._waiting.append((self._now, bundle))

    def through(self, receiver: Receiver, progress: Callable[[], None] = lambda: None) -> Iterator[Bundle]:
        """progress: called for each depth image or scan."""
        bag, waiting, config = self._bag, self._waiting, receiver.config
        roles: dict[str, list[str]] = {topic: [role] for topic, role in tf_roles(bag).items()}
        for role, topic in config.subscriptions.items():
            forms = forms_of(role, absolute(topic))
            roles.setdefault(next((form for form in forms if form in bag.types), forms[0]), []).append(role)
        # A latched topic reaches the node at once, wherever the recorder happened to put it.
        for topic, _, message in bag.messages([topic for topic in roles if roles[topic] == ["tf_static"]]):
            receiver.hear("tf_static", message)
            roles[topic] = []
        for topic, now, message in bag.messages([topic for topic in roles if roles[topic]]):
            self._now = now
            # Like the node, a frame gives its TF and calibration some time to arrive.
            while waiting and (now - waiting[0][0] > config.tf_timeout * 1e9 or len(waiting) > _MOST_WAITING):
                yield waiting.popleft()[1]
            for role in roles[topic]:
                receiver.hear(role, message)
            if config.range_role in roles[topic]:
                progress()
        yield from (bundle for _, bundle in waiting)
