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
record HookCall(String by, String hook, Object... args) {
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

  /** What the hook is given. Of a request, only the instruction. */
  ObjectNode describe() {
    Optional<CallbackContext> context = arg(CallbackContext.class);
    return Trace.object(
        "run", run().map(InvocationContext::invocationId),
        "agent", run().map(r -> r.agent().name()),
        "branch", run().flatMap(InvocationContext::branch),
        "state", context.<Object>map(c -> c.state()).or(() -> run().map(r -> r.session().state())).map(Twins::state),
        "event_id", context.filter(c -> hook.contains("model")).map(CallbackContext::eventId),
        "message", arg(Content.class),
        "event", arg(Event.class),
        "instruction", request().map(LlmRequest::getSystemInstructions),
        "response", arg(LlmResponse.class),
        "tool", arg(BaseTool.class).map(BaseTool::name),
        "call_id", arg(ToolContext.class).flatMap(ToolContext::functionCallId),
        "args", maps().stream().findFirst(),
        "result", maps().stream().skip(1).findFirst(),
        "error", arg(Throwable.class).map(Trace::message));
  }

  /** The same with the whole request, and all else that the hook can change. */
  ObjectNode describeFully() {
    ObjectNode seen = describe();
    request().ifPresent(request -> seen.setAll(Trace.request(request)));
    return seen.setAll(
        Trace.object(
            "actions", arg(CallbackContext.class).map(c -> Trace.actions(c.eventActions())),
            "run_ended", run().map(InvocationContext::endInvocation)));
  }

  /** What else _port/hook_by_hook.py needs to make this call on the port. It is not compared. */
  ObjectNode setting() {
    ObjectNode descriptions = Trace.object();
    request().ifPresent(request -> request.tools().forEach((name, tool) -> descriptions.put(name, tool.description())));
    arg(BaseTool.class).ifPresent(tool -> descriptions.put(tool.name(), tool.description()));
    return Trace.object(
        "descriptions", descriptions,
        "user_id", run().map(InvocationContext::userId),
        "session_id", run().map(r -> r.session().id()),
        "user_content", run().flatMap(InvocationContext::userContent),
        "elapsed", ScriptedClock.elapsed / 1000.0,
        "tool_calls", arg(Agents.Tool.class).map(tool -> tool.calls),
        "error_class", arg(Throwable.class).map(error -> error.getClass().getSimpleName()),
        "error_made", arg(Throwable.class).map(ScriptedError.MADE::get),
        "cause_made", arg(Throwable.class).map(Throwable::getCause).map(ScriptedError.MADE::get),
        "cause_class", arg(Throwable.class).map(Throwable::getCause).map(cause -> cause.getClass().getSimpleName()),
        "cause", arg(Throwable.class).map(Throwable::getCause).map(Trace::message));
  }

  /** What a getter that takes a string may be asked about. */
  ObjectNode ids() {
    return Trace.object(
        "user_id", run().map(InvocationContext::userId),
        "session_id", run().map(r -> r.session().id()),
        "invocation_id", run().map(InvocationContext::invocationId),
        "agent_name", run().map(r -> r.agent().name()),
        "tool_name", arg(BaseTool.class).map(BaseTool::name));
  }

  Optional<InvocationContext> run() {
    return arg(CallbackContext.class).map(CallbackContext::invocationContext).or(() -> arg(InvocationContext.class));
  }

  private Optional<LlmRequest> request() {
    return arg(LlmRequest.Builder.class).map(LlmRequest.Builder::build).or(() -> arg(LlmRequest.class));
  }
}
