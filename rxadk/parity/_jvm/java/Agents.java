package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import com.google.adk.agents.BaseAgent;
import com.google.adk.agents.Callbacks;
import com.google.adk.agents.LlmAgent;
import com.google.adk.agents.LoopAgent;
import com.google.adk.agents.ParallelAgent;
import com.google.adk.agents.SequentialAgent;
import com.google.adk.models.BaseLlm;
import com.google.adk.models.BaseLlmConnection;
import com.google.adk.models.LlmRequest;
import com.google.adk.models.LlmResponse;
import com.google.adk.tools.AgentTool;
import com.google.adk.tools.Annotations.Schema;
import com.google.adk.tools.BaseTool;
import com.google.adk.tools.ExitLoopTool;
import com.google.adk.tools.FunctionTool;
import com.google.adk.tools.ToolContext;
import com.google.genai.types.FunctionDeclaration;
import com.google.genai.types.GenerateContentConfig;
import io.reactivex.rxjava3.core.Flowable;
import io.reactivex.rxjava3.core.Single;
import io.reactivex.rxjava3.schedulers.Schedulers;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;

/** A scenario's agents, models and tools. The Python twin is _player/agents.py. */
final class Agents {
  private final Trace trace;

  Agents(Trace trace) {
    this.trace = trace;
  }

  BaseAgent agent(JsonNode script) {
    BaseAgent.Builder<?> agent =
        switch (script.get("kind").asText()) {
          case "sequential" -> SequentialAgent.builder();
          case "loop" -> LoopAgent.builder().maxIterations(script.get("max_iterations").asInt());
          // Real threads would order the branches differently on every run.
          case "parallel" -> ParallelAgent.builder().scheduler(Schedulers.trampoline());
          default -> llmAgent(script);
        };
    agent.name(script.get("name").asText());
    agent.description(script.get("description").asText());
    agent.subAgents(each(script.get("sub_agents"), this::agent));
    agent.beforeAgentCallback(
        List.copyOf(this.<Callbacks.BeforeAgentCallback>callbacks(script, "before_agent", s -> s::call)));
    agent.afterAgentCallback(
        List.copyOf(this.<Callbacks.AfterAgentCallback>callbacks(script, "after_agent", s -> s::call)));
    return agent.build();
  }

  private LlmAgent.Builder llmAgent(JsonNode script) {
    return LlmAgent.builder()
        .model(new Model(script))
        .generateContentConfig(Trace.SCRIPT.convertValue(script.get("config"), GenerateContentConfig.class))
        .instruction(script.get("instruction").asText())
        .outputKey(script.get("output_key").textValue())
        .includeContents(
            script.get("include_contents").asText().equals("none")
                ? LlmAgent.IncludeContents.NONE
                : LlmAgent.IncludeContents.DEFAULT)
        .disallowTransferToParent(script.get("disallow_transfer_to_parent").asBoolean())
        .disallowTransferToPeers(script.get("disallow_transfer_to_peers").asBoolean())
        .tools(each(script.get("tools"), this::tool))
        .beforeModelCallback(this.<Callbacks.BeforeModelCallback>callbacks(script, "before_model", s -> s::call))
        .afterModelCallback(this.<Callbacks.AfterModelCallback>callbacks(script, "after_model", s -> s::call))
        .onModelErrorCallback(
            this.<Callbacks.OnModelErrorCallback>callbacks(script, "on_model_error", s -> s::call))
        .beforeToolCallback(this.<Callbacks.BeforeToolCallback>callbacks(script, "before_tool", s -> s::call))
        .afterToolCallback(this.<Callbacks.AfterToolCallback>callbacks(script, "after_tool", s -> s::call))
        .onToolErrorCallback(
            this.<Callbacks.OnToolErrorCallback>callbacks(script, "on_tool_error", s -> s::call));
  }

  private <T> List<T> callbacks(JsonNode agent, String hook, Function<Hooks.ScriptedHook, T> adapt) {
    List<T> callbacks = new ArrayList<>();
    for (JsonNode script : agent.get("callbacks").path(hook)) {
      String by = agent.get("name").asText() + "[" + callbacks.size() + "]";
      callbacks.add(adapt.apply(new Hooks.ScriptedHook(by, hook, script, trace)));
    }
    return callbacks;
  }

  private BaseTool tool(JsonNode script) {
    return switch (script.get("kind").asText()) {
      case "exit_loop" -> ExitLoopTool.INSTANCE;
      case "function" -> FunctionTool.create(new Tool(script), "function");
      case "agent" -> AgentTool.create(agent(script.get("agent")), script.get("skip_summarization").asBoolean());
      default -> new Tool(script);
    };
  }

  private static <T> List<T> each(JsonNode scripts, Function<JsonNode, T> build) {
    List<T> built = new ArrayList<>();
    scripts.forEach(script -> built.add(build.apply(script)));
    return built;
  }

  public final class Tool extends BaseTool {
    private final JsonNode script;
    int calls;

    Tool(JsonNode script) {
      super(script.get("name").asText(), "A scripted tool.", script.get("long_running").asBoolean());
      this.script = script;
    }

    @Override
    public Optional<FunctionDeclaration> declaration() {
      return Optional.of(FunctionDeclaration.builder().name(name()).description(description()).build());
    }

    @Override
    public Single<Map<String, Object>> runAsync(Map<String, Object> args, ToolContext context) {
      trace.add("tool", "tool", name(), "args", args);
      return trace.after(script).andThen(Single.fromCallable(() -> act(context)));
    }

    /** The same tool as a plain method, for FunctionTool to wrap. */
    @Schema(name = "function")
    public Map<String, Object> function(@Schema(name = "toolContext") ToolContext toolContext) throws Exception {
      trace.add("tool", "tool", name());
      return act(toolContext);
    }

    private Map<String, Object> act(ToolContext context) throws Exception {
      context.state().putAll(Trace.map(script.get("state")));
      if (script.get("escalate").asBoolean()) {
        context.actions().setEscalate(true);
      }
      if (script.get("skip_summarization").asBoolean()) {
        context.actions().setSkipSummarization(true);
      }
      if (script.get("confirm").asBoolean()) {
        context.requestConfirmation("Go ahead?");
      }
      if (script.hasNonNull("artifact")) {
        context.actions().artifactDelta().put(script.get("artifact").asText(), 0);
      }
      JsonNode listed = script.get("outcomes").get(calls++);
      JsonNode outcome = listed == null ? script : listed;
      if (outcome.hasNonNull("error") && (listed != null || calls <= script.get("failures").asInt())) {
        throw ScriptedError.of(outcome);
      }
      return Trace.map(outcome.get("result"));
    }
  }

  private final class Model extends BaseLlm {
    private final String agent;
    private final Iterator<JsonNode> turns;

    Model(JsonNode script) {
      super("scripted");
      agent = script.get("name").asText();
      turns = script.get("turns").iterator();
    }

    @Override
    public Flowable<LlmResponse> generateContent(LlmRequest request, boolean stream) {
      trace.add("model", "agent", agent, "stream", stream).setAll(Trace.request(request));
      if (!turns.hasNext()) {
        return Flowable.just(LlmResponse.builder().content(Hooks.content("model", "done")).build());
      }
      JsonNode turn = turns.next();
      Flowable<LlmResponse> responses =
          Flowable.fromIterable(turn.get("responses"))
              .map(response -> Trace.SCRIPT.treeToValue(response, LlmResponse.class))
              .filter(response -> stream || !response.partial().orElse(false));
      if (!turn.get("error").isNull()) {
        responses = responses.concatWith(Flowable.error(ScriptedError.of(turn)));
      }
      return trace.after(turn).andThen(responses);
    }

    @Override
    public BaseLlmConnection connect(LlmRequest request) {
      throw new UnsupportedOperationException("Scenarios have no live sessions.");
    }
  }
}
