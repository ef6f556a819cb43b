import logging

from google.genai.types import Content, Part

from rxadk import BasePlugin


class Greeter(BasePlugin):
    def on_user_message_callback(self, run, message):
        logging.getLogger(__name__).info("Greeting %s", run.user_id)
        return Content(role="user", parts=[Part(text=f"Hello from {self.name}")])
