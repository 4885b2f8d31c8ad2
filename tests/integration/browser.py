"""Headless Chromium, driven through the DevTools protocol on a pair of pipes."""
import base64
import json
import os
import subprocess

from harness import DEADLINE

FLAGS = ("--headless", "--disable-gpu", "--disable-background-networking",
         "--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1200,900",
         "--remote-debugging-pipe")
if os.geteuid() == 0:
    FLAGS += ("--no-sandbox",)  # Chromium refuses to start as root without it
# Left alone, Chromium looks for the machine's D-Bus.
NO_BUS = {"DBUS_SYSTEM_BUS_ADDRESS": "disabled:", "DBUS_SESSION_BUS_ADDRESS": "disabled:"}


class Browser:
    def __init__(self, profile):
        # Chromium reads commands from descriptor 3, and answers on 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "sh", *FLAGS,
             f"--user-data-dir={profile}", "about:blank"],
            env={"PATH": os.environ["PATH"], "HOME": str(profile), **NO_BUS},
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.unread = b""
        self.events = []
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log"):
            self.call(f"{domain}.enable")

    def close(self):
        self.process.terminate()
        self.process.communicate(timeout=DEADLINE)

    def receive(self):
        while b"\0" not in self.unread:
            more = self.process.stdout.read(1 << 16)
            assert more, "Chromium has ended"
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        request = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while "id" not in (answer := self.receive()):
            pass
        assert "result" in answer, answer
        return answer["result"]

    def heard(self, method):
        """The parameters of each such event since the page was opened."""
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path):
        self.events.clear()
        loader = self.call("Page.navigate", url=path.as_uri())["loaderId"]
        self.call("Page.setLifecycleEventsEnabled", enabled=True)
        while not any((step["loaderId"], step["name"]) == (loader, "load")
                      for step in self.heard("Page.lifecycleEvent")):
            self.receive()
        return self

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="e.textContent"):
        """The expression's value for each element e that matches."""
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def boxes(self, selector):
        """Where each element is drawn: left, right, top, bottom, width and height."""
        return self.each(selector, "e.getBoundingClientRect().toJSON()")

    def screenshot(self, path):
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        image = self.call("Page.captureScreenshot", captureBeyondViewport=True,
                          clip={**size, "scale": 1})
        path.write_bytes(base64.b64decode(image["data"]))
