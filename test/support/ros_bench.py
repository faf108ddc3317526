"""A robot on real DDS: it publishes sensors, and hears and calls the node as any other node would."""

import itertools
import threading
import time
from collections import defaultdict

import rclpy
import ros_messages as make
import walks
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage
from tf2_ros import Buffer

from v3reg_ros.ros.messages.conversions import matrix_of, seconds_of

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_NUMBERS = itertools.count()


def wait_for(condition, seconds=90, meanwhile=lambda: None):
    """The limit only ends a test that has failed; none depends on how fast the machine is."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "what the test waits for never came"
        meanwhile()
        time.sleep(0.02)
    return result


class Spinning:
    def __init__(self, node):
        self.node, self._running = node, True
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()

    def _spin(self):
        while self._running:
            self._executor.spin_once(timeout_sec=0.05)

    def stop(self):
        self._running = False
        self._thread.join()
        self._executor.shutdown()


class Robot(Spinning):
    """Each has a namespace and frames of its own, so that no test hears another's."""

    def __init__(self, qos=10, info_qos=10):
        self.name = f"robot{next(_NUMBERS)}"
        super().__init__(rclpy.create_node("drivers", namespace=self.name))
        self.map, self.odom, self.base, self.camera = (f"{self.name}/{n}" for n in ("map", "odom", "base", "optical"))
        self.frames = {"map_frame": self.map, "odom_frame": self.odom, "base_frame": self.base}
        self.heard, self.status, self.message, self.level = defaultdict(list), {}, "", None
        self._qos = {"color": qos, "depth": qos, "color_info": info_qos, "tf": 100, "tf_static": LATCHED}
        self.topics = {"color": "color/image", "depth": "depth/image", "color_info": "color/camera_info"}
        self.topics |= {"tf": "/tf", "tf_static": "/tf_static"}
        self.publishers = {}
        self.listen(Odometry, "v3reg/odometry")
        self.listen(TFMessage, "/tf")
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._diagnose, 10)

    def close(self):
        self.stop()
        self.node.destroy_node()

    def listen(self, kind, topic):
        self.node.create_subscription(kind, topic, self.heard[topic].append, 100)
        return self.heard[topic]

    def _diagnose(self, report):
        for status in report.status:
            if status.name == f"/{self.name}/v3reg":
                self.message, self.level = status.message, status.level
                self.status = {pair.key: pair.value for pair in status.values}

    def publish(self, messages):
        for role, message in messages.items():
            if message is not None:
                if role not in self.publishers:
                    publisher = self.node.create_publisher(type(message), self.topics[role], self._qos[role])
                    self.publishers[role] = publisher
                self.publishers[role].publish(message)

    def send(self, step, odometry=None, change=lambda messages: messages):
        """Publish a step of the walk, stamped now, and return the stamp."""
        now = round(time.time(), 3)
        messages = make.rgbd(walks.view(step) if isinstance(step, int) else step, now, self.base, self.camera)
        if odometry is not None:
            messages["tf"] = make.tf((self.odom, self.base, odometry), seconds=now)
        self.publish(change(messages))
        return now

    def pose(self, step, **options):
        """Stand at a step until the node has posed it and is idle, and return the pose on its odometry topic."""
        since, poses = time.time() - 0.002, self.heard["v3reg/odometry"]
        sent_at = 0.0

        def again():
            nonlocal sent_at
            if time.time() - sent_at > 1 and self.status.get("busy") != "True":
                sent_at = self.send(step, **options)

        wait_for(lambda: poses and seconds_of(poses[-1].header.stamp) >= since, meanwhile=again)
        self.status = {}
        wait_for(lambda: self.status.get("busy") == "False")
        return matrix_of(poses[-1].pose.pose)

    def until(self, words, meanwhile=lambda: None):
        wait_for(lambda: words in self.message, meanwhile=meanwhile)

    def transforms(self, child):
        return [
            each for message in list(self.heard["/tf"]) for each in message.transforms if each.child_frame_id == child
        ]

    def look_up(self, stamp, frames=None):
        """The base in the map, as tf2 gives it to a listener that has heard all of /tf."""
        target, source = frames or (self.map, self.base)
        buffer = Buffer(Duration(seconds=3600))
        for message in list(self.heard["/tf"]):
            for transform in message.transforms:
                buffer.set_transform(transform, "test")
        return matrix_of(buffer.lookup_transform_core(target, source, Time.from_msg(stamp)).transform)

    def base_in_map(self):
        """At the stamp of the last frame that was posed."""
        stamp = self.heard["v3reg/odometry"][-1].header.stamp
        wait_for(lambda: any(each.header.stamp == stamp for each in self.transforms(self.odom)))
        return self.look_up(stamp)

    def call(self, service, kind=Trigger, **fields):
        client = self.node.create_client(kind, f"v3reg/{service}")
        wait_for(client.service_is_ready)
        answer = client.call_async(kind.Request(**fields))
        wait_for(answer.done)
        return answer.result()
