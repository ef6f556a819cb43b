package rxadk.parity;

import com.fasterxml.jackson.databind.node.ObjectNode;
import com.google.adk.agents.CallbackContext;
import com.google.adk.agents.InvocationContext;
import com.google.adk.events.Event;
import com.google.adk.models.LlmRequest;
import com.google.adk.models.LlmResponse;
import com.google.adk.tools.BaseTool;
import com.google.adk.tools.ToolContext;
import com.google.genai.types.Content;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** One call of a hook. Arguments are found by type, so plugins and callbacks share this class. */
record Call(String by, String hook, Object... args) {
  <T> Optional<T> arg(Class<T> type) {
    return Arrays.stream(args).filter(type::isInstance).map(type::cast).findFirst();
  }

  /** A tool hook's arguments, then its result if it has one. */
  @SuppressWarnings("unchecked")
  List<Map<String, Object>> maps() {
    return Arrays.stream(args)
        .filter(Map.class::isInstance)
        .map(map -> (Map<String, Object>) map)
        .toList();
  }

  /** Everything that the hook can see. */
  ObjectNode describe() {
    Optional<CallbackContext> context = arg(CallbackContext.class);
    Optional<InvocationContext> run =
        context.map(CallbackContext::invocationContext).or(() -> arg(InvocationContext.class));
    Optional<LlmRequest> request =
        arg(LlmRequest.Builder.class).map(LlmRequest.Builder::build).or(() -> arg(LlmRequest.class));
    return Trace.object(
        "run", run.map(InvocationContext::invocationId),
        "agent", run.map(r -> r.agent().name()),
        "branch", run.flatMap(InvocationContext::branch),
        "state", context.<Object>map(c -> c.state()).or(() -> run.map(r -> r.session().state())),
        "event_id", context.filter(c -> hook.contains("model")).map(CallbackContext::eventId),
        "message", arg(Content.class),
        "event", arg(Event.class).orElse(null),
        "instruction", request.map(Trace::instruction),
        "response", arg(LlmResponse.class).orElse(null),
        "tool", arg(BaseTool.class).map(BaseTool::name),
        "call_id", arg(ToolContext.class).flatMap(ToolContext::functionCallId),
        "args", maps().stream().findFirst(),
        "result", maps().stream().skip(1).findFirst(),
        "error", arg(Throwable.class).map(Trace::message));
  }
}
