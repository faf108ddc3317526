"""The lifecycle node: its transitions, its services and its diagnostics."""

from __future__ import annotations

import concurrent.futures
import os
import re
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.publisher import Publisher, PublisherEventCallbacks
from rclpy.subscription import Subscription, SubscriptionEventCallbacks
from rclpy.task import Future
from std_srvs.srv import Trigger

from v3reg_ros.ros.node.diagnostics import status_of
from v3reg_ros.ros.node.parameters import Parameters
from v3reg_ros.ros.node.runner import Runner
from v3reg_ros.ros.node.worker import NICENESS
from v3reg_ros.ros.pipeline import load_registrar
from v3reg_ros.runtime.errors import one_line

SERVICES = ("reset", "add_keyframe", "relocalize", "save_map", "load_map")


class RegistrationNode(LifecycleNode):
    """Configuring loads the network and the map. Deactivating keeps both. Cleaning up saves and drops them."""

    def __init__(self, **options: Any) -> None:
        super().__init__("v3reg", automatically_declare_parameters_from_overrides=True, **options)
        self.settings = Parameters(self)
        self._runner: Runner | None = None
        self._failure: str | None = None
        self._logged = ""
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._reporter: Any = None
        self._report_every(self.settings.read().diagnostics_period)
        # Saving and loading take seconds, in which poses, TF and diagnostics must go on.
        self._errands = concurrent.futures.ThreadPoolExecutor(1, "services", os.nice, (NICENESS,))
        self._saver: Any = None
        self._saving: concurrent.futures.Future | None = None
        self._kept_at: Path | None = None
        group = ReentrantCallbackGroup()
        for name in SERVICES:
            self.create_service(Trigger, f"~/{name}", self._server(name), callback_group=group)

    def create_publisher(self, *args: Any, **options: Any) -> Publisher:
        """Without rclpy's QoS warnings, which the subscriber gives too.

        The executor polls each in Python at every message, and the poses wait for it.
        """
        quiet = PublisherEventCallbacks(use_default_callbacks=False)
        return super().create_publisher(*args, **{**options, "event_callbacks": quiet})

    def create_subscription(self, *args: Any, **options: Any) -> Subscription:
        """Likewise. The diagnostics name a sensor whose QoS does not fit."""
        quiet = SubscriptionEventCallbacks(use_default_callbacks=False)
        return super().create_subscription(*args, **{**options, "event_callbacks": quiet})

    def start(self) -> bool:
        """Configure and activate, as a lifecycle manager would."""
        success = TransitionCallbackReturn.SUCCESS
        return bool(self.trigger_configure() == success and self.trigger_activate() == success)

    def finish(self) -> None:
        """Let a save that has begun end, stop the threads, and save the map."""
        self._errands.shutdown(cancel_futures=True)
        self._release()

    def keep_map(self, last: bool = False) -> None:
        """Save the map if it has changed. The log says where: at the `last` save, and whenever that is news."""
        if (runner := self._runner) is None:
            return
        place = runner.pipeline.keep(self.get_parameter("map_path").value, whole=last)
        if last and (problem := runner.pipeline.keeper.problem):
            self.get_logger().error(problem)
        elif place and (last or place != self._kept_at):
            self.get_logger().info(f"saved the map to {place}")
        elif last and self._kept_at:
            self.get_logger().info(f"the map was last saved to {self._kept_at}")
        self._kept_at = place or self._kept_at

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt(self._configure)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._runner is not None
        result = self._attempt(self._runner.start)
        if result != TransitionCallbackReturn.SUCCESS:
            self._runner.stop()
        return result

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._runner is not None
        return self._attempt(self._runner.stop)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt(self._release)

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt(self._release)

    def _attempt(self, transition: Callable[[], None]) -> TransitionCallbackReturn:
        """rclpy would swallow an exception in a transition without a word."""
        try:
            transition()
        except Exception as error:
            expected = isinstance(error, ValueError | OSError)
            self._failure = self._logged = one_line(error)
            self.get_logger().error(self._failure if expected else traceback.format_exc())
            return TransitionCallbackReturn.FAILURE
        self._failure = None
        return TransitionCallbackReturn.SUCCESS

    def _configure(self) -> None:
        config = self.settings.read()
        registrar = load_registrar(config)
        self._runner = Runner(self, config, registrar)
        self.settings.frozen = True
        self._report_every(config.diagnostics_period)
        self._saver = self.create_timer(
            config.mapping.save_period, self._save_soon, clock=Clock(clock_type=ClockType.STEADY_TIME)
        )
        keyframes = len(self._runner.pipeline.tracker.map)
        loaded = f", with {keyframes} keyframes from {config.map_path}" if keyframes else ""
        self.get_logger().info(f"preset {config.preset} on {registrar.device}{loaded}")

    def _release(self) -> None:
        if self._runner is not None:
            self.destroy_timer(self._saver)
            self._runner.close()
            self.keep_map(last=True)
        self._runner, self._kept_at, self.settings.frozen = None, None, False

    def _save_soon(self) -> None:
        if self._saving is None or self._saving.done():
            earlier, self._saving = self._saving, self._errands.submit(self.keep_map)
            if earlier:
                earlier.result()

    def _report_every(self, period: float) -> None:
        if self._reporter is not None:
            self.destroy_timer(self._reporter)
        self._reporter = self.create_timer(period, self._report, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _report(self) -> None:
        if self._failure or self._runner is None:
            status = status_of([self._failure] if self._failure else [], [], "unconfigured", {})
        else:
            status = self._runner.status()
        status.name = status.hardware_id = self.get_fully_qualified_name()
        report = DiagnosticArray(status=[status])
        report.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(report)
        # A message whose figures alone have changed is no news.
        if (gist := re.sub(r"[-+.\d]", "", status.message)) != re.sub(r"[-+.\d]", "", self._logged) and gist:
            self._logged = status.message
            if status.level == DiagnosticStatus.OK:
                self.get_logger().info(status.message)
            elif status.level == DiagnosticStatus.WARN:
                self.get_logger().warning(status.message)
            else:
                self.get_logger().error(status.message)

    def _server(self, name: str) -> Callable:
        async def serve(request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            answered = Future(executor=self.executor)
            errand = self._errands.submit(partial(self._serve, name, self.get_parameter("map_path").value))
            errand.add_done_callback(answered.set_result)
            await answered
            error = errand.exception()
            response.success, response.message = error is None, one_line(error) if error else errand.result()
            self.get_logger().info(f"{name}: {response.message}")
            return response

        return serve

    def _serve(self, name: str, map_path: str) -> str:
        runner = self._runner
        if runner is None:
            raise ValueError("the node is not configured")
        pipeline = runner.pipeline
        if name == "save_map":
            answer, self._kept_at = pipeline.save(map_path), pipeline.keeper.path
            return answer
        if name == "add_keyframe":
            pipeline.tracker.request_keyframe()
            return "the next frame that is posed becomes a keyframe"
        if name == "relocalize":
            pipeline.tracker.request_search()
            return "the next frames are looked for in the whole map"
        answer = pipeline.load(map_path) if name == "load_map" else pipeline.reset(map_path)
        runner.broadcaster.forget()
        return answer
