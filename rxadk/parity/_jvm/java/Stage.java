package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.google.adk.agents.BaseAgent;
import com.google.adk.agents.CallbackContext;
import com.google.adk.agents.ParallelAgent;
import com.google.adk.models.LlmRequest;
import com.google.adk.models.LlmResponse;
import com.google.adk.plugins.BasePlugin;
import com.google.genai.types.Content;
import com.google.genai.types.GenerateContentConfig;
import io.reactivex.rxjava3.core.Maybe;
import java.util.List;

/** The plugin that goes ahead of all others. */
final class Stage extends BasePlugin {
  private final Trace trace;

  /** The current message's script for its requests. */
  JsonNode request;

  Stage(Trace trace) {
    super("-stage");
    this.trace = trace;
  }

  /** Starts each parallel branch on a timer of its own, so that the clock alone orders branches. */
  @Override
  public Maybe<Content> beforeAgentCallback(BaseAgent agent, CallbackContext context) {
    return trace.after(agent.parentAgent() instanceof ParallelAgent ? 1000 : 0).toMaybe();
  }

  @Override
  public Maybe<LlmResponse> beforeModelCallback(CallbackContext context, LlmRequest.Builder builder) {
    if (request.hasNonNull("model")) {
      builder.model(request.get("model").asText());
    }
    if (request.hasNonNull("contents")) {
      builder.contents(List.of(Trace.SCRIPT.convertValue(request.get("contents"), Content[].class)));
    }
    if (request.get("config") instanceof ObjectNode fields && !fields.isEmpty()) {
      JsonNode config = Trace.JSON.<ObjectNode>valueToTree(builder.config()).setAll(fields);
      builder.config(Trace.SCRIPT.convertValue(config, GenerateContentConfig.class));
    }
    return Maybe.empty();
  }
}
