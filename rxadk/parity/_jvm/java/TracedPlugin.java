package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.google.adk.plugins.Plugin;
import io.reactivex.rxjava3.core.Completable;
import io.reactivex.rxjava3.core.Maybe;
import io.reactivex.rxjava3.core.Notification;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.TimeUnit;

/**
 * Traces the plugin under test. It waits for each hook, so that the plugin's own threads and timers
 * cannot change the order of the trace. The Python twin is _port/port.py.
 */
record TracedPlugin(Plugin subject, Trace trace) {
  /** `hooks` are those that the plugin or its port has. */
  static Plugin of(Plugin subject, JsonNode hooks, Trace trace) {
    Set<String> watched = new HashSet<>();
    hooks.forEach(hook -> watched.add(hook.asText()));
    TracedPlugin watch = new TracedPlugin(subject, trace);
    return Hooks.proxy(
        "subject",
        (hook, method, args) -> watched.contains(hook) ? watch.ask(new HookCall("subject", hook, args), method) : Maybe.empty());
  }

  private Maybe<?> ask(HookCall call, Method method) {
    ObjectNode before = call.describeFully();
    trace.add("ask", "by", call.by(), "hook", call.hook(), "setting", call.setting()).setAll(before);
    trace.inSubject = true;
    Notification<?> outcome =
        Maybe.defer(() -> invoke(method, call.args()))
            .timeout(30, TimeUnit.SECONDS, Maybe.error(new IllegalStateException("no outcome in 30 s")))
            .materialize()
            .blockingGet();
    trace.inSubject = false;
    Throwable error = outcome.getError();
    String at = outcome.isOnNext() ? "answer" : error == null ? "pass" : "fail";
    ObjectNode edits = call.describeFully();
    before.properties().stream()
        .filter(field -> field.getValue().equals(edits.get(field.getKey())))
        .forEach(field -> edits.remove(field.getKey()));
    trace.add(at, "by", call.by(), "hook", call.hook(), "value", outcome.getValue(), "error", error,
        "edits", edits, "accident", error == null ? null : accident(error));
    return Maybe.just(outcome).dematerialize(known -> known);
  }

  private Maybe<?> invoke(Method method, Object[] args) throws Throwable {
    try {
      Object returned = method.invoke(subject, args);
      return returned instanceof Completable work ? work.toMaybe() : (Maybe<?>) returned;
    } catch (InvocationTargetException thrown) {
      throw thrown.getCause();
    }
  }

  /** "crash" if the plugin was not written for its input; "library" if the message is a library's. */
  private static String accident(Throwable error) {
    if (error instanceof NullPointerException || error instanceof ClassCastException || error instanceof Error) {
      return "crash";
    }
    StackTraceElement[] stack = error.getStackTrace();
    boolean isLibrary = stack.length == 0 || stack[0].getClassName().matches("(java|jdk|com\\.fasterxml|com\\.google\\.common)\\..*");
    return isLibrary || error instanceof ArithmeticException || error instanceof IndexOutOfBoundsException ? "library" : null;
  }
}
