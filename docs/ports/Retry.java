import com.google.adk.plugins.BasePlugin;
import com.google.adk.tools.BaseTool;
import com.google.adk.tools.ToolContext;
import io.reactivex.rxjava3.core.Flowable;
import io.reactivex.rxjava3.core.Maybe;
import io.reactivex.rxjava3.core.Single;
import io.reactivex.rxjava3.schedulers.Schedulers;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/** Calls a failed tool again, waiting longer each time, and tells the model if it keeps failing. */
public class Retry extends BasePlugin {
  private final int tries;

  public Retry(int tries) {
    super("retry");
    this.tries = tries;
  }

  @Override
  public Maybe<Map<String, Object>> onToolErrorCallback(
      BaseTool tool, Map<String, Object> args, ToolContext context, Throwable error) {
    return Single.defer(() -> tool.runAsync(args, context))
        .subscribeOn(Schedulers.io())
        .retryWhen(errors -> errors.zipWith(Flowable.range(1, tries), this::pause).flatMap(wait -> wait))
        .timeout(5, TimeUnit.SECONDS)
        .onErrorReturn(last -> Map.of("error", last.getMessage()))
        .toMaybe();
  }

  private Flowable<Long> pause(Throwable error, int attempt) {
    return attempt < tries ? Flowable.timer(10L * attempt, TimeUnit.MILLISECONDS) : Flowable.error(error);
  }
}
