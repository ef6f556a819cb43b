package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.google.adk.events.ToolConfirmation;
import com.google.adk.models.LlmResponse;
import com.google.adk.plugins.Plugin;
import com.google.adk.tools.ToolContext;
import com.google.common.collect.Maps;
import com.google.genai.types.Content;
import io.reactivex.rxjava3.core.Completable;
import io.reactivex.rxjava3.core.Maybe;
import io.reactivex.rxjava3.core.Notification;
import io.reactivex.rxjava3.exceptions.CompositeException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * Traces the plugin under test. It waits for each hook, so that the plugin's own threads and timers
 * cannot change the order of the trace. The Python twin is _port/port.py.
 */
final class TracedPlugin {
  private static final int MOST_OWN_CALLS = 12;

  private final Plugin subject;
  private final JsonNode settings;
  private final Trace trace;
  private final Map<String, Method> getters;
  private int ownCalls;

  /** `settings` are those of _port/settings.py. */
  TracedPlugin(Plugin subject, JsonNode settings, Trace trace) {
    this.subject = subject;
    this.settings = settings;
    this.trace = trace;
    this.getters = settings.get("getters").isEmpty() ? Map.of() : Getters.of(subject.getClass());
  }

  Plugin asPlugin() {
    Set<String> watched = new HashSet<>();
    settings.get("hooks").forEach(hook -> watched.add(hook.asText()));
    return Hooks.proxy(
        "subject", (hook, method, args) -> watched.contains(hook) ? ask(new HookCall("subject", hook, args), method) : Maybe.empty());
  }

  private Maybe<?> ask(HookCall call, Method method) {
    if (ownCalls >= MOST_OWN_CALLS && call.hook().contains("model")) { // No script would end such a run.
      return Maybe.error(new IllegalStateException("The plugin keeps answering with a call."));
    }
    Lacks lacks = new Lacks(call, settings.get("play").get("lacks").path(call.hook()));
    JsonNode answered = settings.get("play").get("confirmation");
    if (!answered.isNull()) {
      call.arg(ToolContext.class).ifPresent(it -> it.toolConfirmation(Trace.SCRIPT.convertValue(answered, ToolConfirmation.class)));
    }
    ObjectNode before = call.describeFully();
    trace.add("ask", "by", call.by(), "hook", call.hook(), "setting", call.setting()).setAll(before);
    trace.inSubject = true;
    boolean hurries = !settings.get("real_waits").asBoolean() && !Harness.METER.racesTimers;
    Notification<?> outcome = Waits.outcomeOf(Maybe.defer(() -> invoke(method, call.args())), hurries);
    trace.inSubject = false;
    Throwable error = outcome.getError();
    String at = outcome.isOnNext() ? "answer" : error == null ? "pass" : "fail";
    if (outcome.getValue() instanceof LlmResponse answer && hasCall(answer)) {
      ownCalls += call.arg(LlmResponse.class).filter(TracedPlugin::hasCall).isPresent() ? 0 : 1;
    }
    ObjectNode edits = call.describeFully();
    before.properties().stream()
        .filter(field -> field.getValue().equals(edits.get(field.getKey())))
        .forEach(field -> edits.remove(field.getKey()));
    trace.add(at, "by", call.by(), "hook", call.hook(), "value", outcome.getValue(), "error", error,
        "waited_ms", Waits.MILLIS.get(), "edits", edits, "kept", kept(call), "accident", error == null ? null : accident(error));
    lacks.restore();
    return Maybe.just(outcome).dematerialize(known -> known);
  }

  private static boolean hasCall(LlmResponse response) {
    return response.content().flatMap(Content::parts).orElse(List.of()).stream().anyMatch(part -> part.functionCall().isPresent());
  }

  private ObjectNode kept(HookCall call) {
    ObjectNode kept = Trace.object();
    if (settings.get("run_data").asBoolean()) {
      call.run().ifPresent(run -> kept.set("callback_context_data", Values.plain(withoutAdks(run.callbackContextData()))));
    }
    settings.get("getters").fieldNames().forEachRemaining(name -> kept.set(name, Getters.read(subject, getters.get(name), call.ids())));
    return kept;
  }

  private static Map<String, Object> withoutAdks(Map<String, Object> data) {
    return Maps.filterKeys(data, key -> !key.startsWith("com.google.adk."));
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
    if (error instanceof CompositeException both) { // A handler of an error failed in its turn.
      return accident(both.getExceptions().get(both.size() - 1));
    }
    if (error instanceof NullPointerException || error instanceof ClassCastException || error instanceof Error) {
      return "crash";
    }
    StackTraceElement[] stack = error.getStackTrace();
    boolean isLibrary = stack.length == 0 || stack[0].getClassName().matches("(java|jdk|com\\.fasterxml|com\\.google\\.common)\\..*");
    return isLibrary || error instanceof ArithmeticException || error instanceof IndexOutOfBoundsException ? "library" : null;
  }
}
