package rxadk.parity;

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.google.adk.JsonBaseModel;
import com.google.adk.events.Event;
import com.google.adk.models.LlmRequest;
import com.google.adk.models.LlmResponse;
import io.reactivex.rxjava3.core.Completable;
import io.reactivex.rxjava3.schedulers.TestScheduler;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.TreeSet;
import java.util.concurrent.TimeUnit;

/** What happened in one scenario, in order, and the clock of its scripted delays. */
final class Trace {
  static final ObjectMapper JSON = JsonBaseModel.getMapper();

  final ArrayNode lines = JSON.createArrayNode();
  final TestScheduler clock = new TestScheduler();

  /** Set while the harness waits for the plugin under test, when nobody can move the clock. */
  volatile boolean clockStopped;

  private int timers;

  /** Adds a line from names and values in turn. Values are copied, so later edits do not show. */
  ObjectNode add(String at, Object... fields) {
    return lines.addObject().put("at", at).setAll(object(fields));
  }

  Completable after(JsonNode scripted) {
    return after(scripted.get("delay").asInt());
  }

  /** A tick is a second. Each timer has its own slot in it, so no two are ever due together. */
  Completable after(int ticks) {
    if (ticks == 0 || clockStopped) {
      return Completable.complete();
    }
    long intoTick = clock.now(TimeUnit.MICROSECONDS) % 1_000_000;
    return Completable.timer(ticks * 1_000_000L - intoTick + 10L * ++timers, TimeUnit.MICROSECONDS, clock);
  }

  static ObjectNode object(Object... fields) {
    ObjectNode node = JSON.createObjectNode();
    for (int i = 0; i < fields.length; i += 2) {
      node.set((String) fields[i], value(fields[i + 1]));
    }
    return node;
  }

  private static JsonNode value(Object value) {
    if (value instanceof Event event) {
      return event(event);
    }
    if (value instanceof LlmResponse response) {
      return object(
          "content", response.content(),
          "partial", response.partial(),
          "usage", response.usageMetadata(),
          "error_code", response.errorCode().map(Object::toString),
          "error_message", response.errorMessage());
    }
    return JSON.valueToTree(value);
  }

  static JsonNode event(Event event) {
    return object(
        "author", event.author(),
        "branch", event.branch(),
        "content", event.content(),
        "partial", event.partial(),
        "final", event.finalResponse(),
        "usage", event.usageMetadata(),
        "error_code", event.errorCode().map(Object::toString),
        "error_message", event.errorMessage(),
        "long_running", event.longRunningToolIds().map(ids -> ids.size()),
        "state_delta", event.actions().stateDelta(),
        "artifact_delta", event.actions().artifactDelta(),
        "transfer", event.actions().transferToAgent(),
        "escalate", event.actions().escalate(),
        "skip_summarization", event.actions().skipSummarization(),
        "confirmations", event.actions().requestedToolConfirmations().size());
  }

  /** The parts as one text, with one blank line between them, since ours is one text. */
  static String instruction(LlmRequest request) {
    return request.getSystemInstructions().stream()
        .reduce((text, next) -> text + (text.endsWith("\n\n") ? "" : "\n\n") + next)
        .orElse("");
  }

  /** The tools as the model is told of them. */
  static TreeSet<String> declared(LlmRequest request) {
    TreeSet<String> names = new TreeSet<>();
    for (JsonNode tool : value(request.config()).path("tools")) {
      tool.path("functionDeclarations").forEach(one -> names.add(one.get("name").asText()));
    }
    return names;
  }

  /** Error classes cannot match across languages, so a trace keeps the message alone. */
  static String message(Throwable error) {
    return Objects.toString(error.getMessage(), "");
  }

  static Map<String, Object> map(JsonNode node) {
    return JSON.convertValue(node, new TypeReference<LinkedHashMap<String, Object>>() {});
  }
}
