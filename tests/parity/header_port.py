"""A port of Watch.java's `header`. A search draws on all of a module, so it has its own."""

from rxadk import BasePlugin, java


class Header(BasePlugin):
    def __init__(self, shelves):
        super().__init__("header")
        self.shelves = shelves

    def before_model_callback(self, context, request):
        self.shelves.note(f"{len(self.headers(request.config.http_options) or {})} headers")
        size = context.state.get("size")
        self.shelves.note(f"size {self.whole(size)}" if type(size) in (int, float) else "no size")
        for item in self.shelves.stock().has:
            self.shelves.note("a gap" if self.is_gap(item) else "an item")

    def headers(self, options):
        return None if options is None else options.headers

    def whole(self, size):
        return java.long_value(size)

    def is_gap(self, item):
        return item is None
