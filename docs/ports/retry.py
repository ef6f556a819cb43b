from rxadk import BasePlugin, Flowable, Single


class Retry(BasePlugin):
    """Calls a failed tool again, waiting longer each time, and tells the model if it keeps failing."""

    def __init__(self, tries):
        super().__init__("retry")
        self.tries = tries

    def on_tool_error_callback(self, tool, args, context, error):
        return (
            Single.defer(lambda: tool.run_async(args, context))
            .retry_when(
                lambda errors: errors.zip_with(Flowable.range(1, self.tries), self.pause).flat_map(
                    lambda w: w
                )
            )
            .timeout(5)
            .on_error_return(lambda last: {"error": str(last)})
            .to_maybe()
        )

    def pause(self, error, attempt):
        return Flowable.timer(0.01 * attempt) if attempt < self.tries else Flowable.error(error)
