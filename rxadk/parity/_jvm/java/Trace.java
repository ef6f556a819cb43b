package rxadk.parity;

import com.fasterxml.jackson.annotation.JsonInclude;
import com.fasterxml.jackson.annotation.JsonInclude.Include;
import com.fasterxml.jackson.annotation.JsonSetter;
import com.fasterxml.jackson.annotation.Nulls;
import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.NullNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.node.TextNode;
import com.google.adk.JsonBaseModel;
import com.google.adk.events.Event;
import com.google.adk.events.EventActions;
import com.google.adk.models.LlmRequest;
import com.google.adk.models.LlmResponse;
import io.reactivex.rxjava3.core.Completable;
import io.reactivex.rxjava3.schedulers.TestScheduler;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.TimeUnit;

/** What happened in one scenario, in order, and the clock of its scripted delays. */
final class Trace {
  static final ObjectMapper JSON =
      JsonBaseModel.getMapper()
          .copy()
          .disable(SerializationFeature.FAIL_ON_EMPTY_BEANS)
          .disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS)
          // A null in a map is a value. ADK's own mapper would leave it out.
          .setDefaultPropertyInclusion(JsonInclude.Value.construct(Include.NON_ABSENT, Include.ALWAYS));

  /** Reads a scenario's values. A field that is null is left out, since the builders would refuse it. */
  static final ObjectMapper SCRIPT = JSON.copy().setDefaultSetterInfo(JsonSetter.Value.forValueNulls(Nulls.SKIP));

  private static final List<String> RESPONSE_FIELDS =
      List.of(
          "content", "partial", "turnComplete", "finishReason", "errorCode", "errorMessage", "usageMetadata",
          "groundingMetadata", "modelVersion", "customMetadata", "interrupted", "avgLogprobs",
          "inputTranscription", "outputTranscription");

  final ArrayNode lines = JSON.createArrayNode();
  final TestScheduler clock = new TestScheduler();

  /** Set while the harness waits for the plugin under test, when nobody can move the clock. */
  volatile boolean inSubject;

  /** How the scenario changes each stand-in. It is set once the plugin has been made. */
  volatile JsonNode standIns = JSON.createObjectNode();

  private final Map<String, Integer> failable = new LinkedHashMap<>();
  private int timers;

  /** Counts this call of a stand-in, and gives whether the scenario has it fail. */
  synchronized boolean fails(String standIn, String method) {
    JsonNode script = standIns.path(standIn);
    if (!script.hasNonNull("error") || !script.path("only").asText(method).equals(method)) {
      return false;
    }
    int calls = failable.merge(standIn, 1, Integer::sum);
    return script.path("nth").asInt(calls) == calls;
  }

  /** Adds a line from names and values in turn. Values are copied, so later edits do not show. */
  synchronized ObjectNode add(String at, Object... fields) {
    return lines.addObject().put("at", at).setAll(object(fields));
  }

  /** In milliseconds. */
  static long delayOf(JsonNode scripted) {
    return Math.round(scripted.get("delay").asDouble() * 1000);
  }

  Completable after(JsonNode scripted) {
    return after(delayOf(scripted));
  }

  /** A tick is a second. Each timer has its own slot in it, so no two are ever due together. */
  Completable after(long millis) {
    long ticks = (millis + 999) / 1000;
    if (ticks == 0 || inSubject) {
      return Completable.complete();
    }
    long intoTick = clock.now(TimeUnit.MICROSECONDS) % 1_000_000;
    long due = ScriptedClock.elapsed + millis;
    return Completable.timer(ticks * 1_000_000L - intoTick + 10L * ++timers, TimeUnit.MICROSECONDS, clock)
        .doOnComplete(() -> ScriptedClock.elapsed = Math.max(ScriptedClock.elapsed, due));
  }

  static ObjectNode object(Object... fields) {
    ObjectNode node = JSON.createObjectNode();
    for (int i = 0; i < fields.length; i += 2) {
      node.set((String) fields[i], value(fields[i + 1]));
    }
    return node;
  }

  static JsonNode value(Object value) {
    if (value instanceof Event event) {
      return event(event);
    } else if (value instanceof Throwable error) {
      return value(message(error));
    } else if (value instanceof Optional<?> optional) {
      return value(optional.orElse(null));
    } else if (value instanceof JsonNode node) { // The mapper is slow, and these three are most of a trace.
      return node;
    } else if (value instanceof String || value == null) {
      return value == null ? NullNode.instance : new TextNode((String) value);
    }
    try {
      return value instanceof LlmResponse ? response(value) : JSON.valueToTree(value);
    } catch (IllegalArgumentException notJson) {
      return value(value.toString());
    }
  }

  /** The fields that a response and an event share, under their Python names. */
  private static ObjectNode response(Object responseOrEvent) {
    JsonNode all = JSON.valueToTree(responseOrEvent);
    ObjectNode fields = JSON.createObjectNode();
    RESPONSE_FIELDS.stream().filter(all::has).forEach(name -> fields.set(StandIn.snakeCase(name), all.get(name)));
    return fields;
  }

  static JsonNode event(Event event) {
    ObjectNode fields = response(event).setAll(actions(event.actions()));
    return fields.setAll(
        object(
            "author", event.author(),
            "branch", event.branch(),
            "final", event.finalResponse(),
            "long_running", event.longRunningToolIds().map(ids -> ids.size()),
            "setting", object("id", event.id(), "invocation_id", event.invocationId(),
                "long_running_tool_ids", event.longRunningToolIds())));
  }

  static ObjectNode actions(EventActions actions) {
    return object(
        "state_delta", Twins.state(actions.stateDelta()),
        "artifact_delta", actions.artifactDelta(),
        "transfer", actions.transferToAgent(),
        "escalate", actions.escalate(),
        "skip_summarization", actions.skipSummarization(),
        "end_invocation", actions.endInvocation(),
        "confirmations", actions.requestedToolConfirmations());
  }

  static ObjectNode request(LlmRequest request) {
    return object(
        "model", request.model(),
        "instruction", request.getSystemInstructions(),
        "config", request.config(),
        "callable", request.tools().keySet(),
        "contents", request.contents());
  }

  /** Error classes cannot match across languages, so a trace keeps the message alone. */
  static String message(Throwable error) {
    return Objects.toString(error.getMessage(), "");
  }

  static Map<String, Object> map(JsonNode node) {
    Map<String, Object> map = JSON.convertValue(node, new TypeReference<LinkedHashMap<String, Object>>() {});
    map.replaceAll((key, value) -> Twins.read(value));
    return map;
  }
}
