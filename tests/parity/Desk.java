import com.google.adk.agents.CallbackContext;
import com.google.adk.agents.InvocationContext;
import com.google.adk.models.LlmRequest;
import com.google.adk.models.LlmResponse;
import com.google.adk.plugins.BasePlugin;
import com.google.adk.plugins.Plugin;
import com.google.adk.tools.BaseTool;
import com.google.adk.tools.ToolContext;
import com.google.genai.types.*;
import io.reactivex.rxjava3.core.Maybe;
import java.time.Clock;
import java.time.Instant;
import java.util.*;

/** Changes one thing of each kind that a plugin can change. Its port is in test_plugins.py. */
public class Desk extends BasePlugin {
  interface Ledger {
    int addEntry(String tool, long second);
  }

  private final Ledger ledger;
  private final Clock clock;
  private final long opened = System.currentTimeMillis();
  private boolean waiting;

  Desk(Ledger ledger, Clock clock) {
    super("desk");
    this.ledger = ledger;
    this.clock = clock;
  }

  int neverCalledByAHook() {
    return waiting ? 1 : 0;
  }

  public Maybe<LlmResponse> beforeModelCallback(CallbackContext context, LlmRequest.Builder request) {
    var search = Tool.builder().googleSearch(GoogleSearch.builder().build()).build();
    var config = request.config().get();
    List<Tool> tools = new ArrayList<>(config.tools().orElse(List.of()));
    tools.add(search);
    var instruction = Content.fromParts(Part.fromText("Be kind.\n\n"), Part.fromText("Be brief."));
    request.model("small").config(config.toBuilder().temperature(0.1f).tools(tools).systemInstruction(instruction).build());
    return Maybe.empty();
  }

  public Maybe<LlmResponse> afterModelCallback(CallbackContext context, LlmResponse response) {
    if (!waiting) {
      return Maybe.empty();
    }
    var parts = List.of(Part.builder().text("Ask first.").thought(true).build(), Part.fromBytes(new byte[] {-1, -2}, "image/png"));
    return Maybe.just(response.toBuilder().content(Content.builder().role("model").parts(parts).build()).interrupted(true).build());
  }

  public Maybe<Map<String, Object>> beforeToolCallback(BaseTool tool, Map<String, Object> args, ToolContext context) {
    int entry = ledger.addEntry(tool.name(), clock.instant().getEpochSecond() - opened / 1000);
    org.slf4j.LoggerFactory.getLogger(Desk.class).warn("Entry {}", entry);
    java.util.logging.Logger.getLogger("desk").log(java.util.logging.Level.FINE, "For {0}", tool.name());
    Content.fromParts(Part.fromBytes(new byte[1], "image/png")).text(); // The library warns of this.
    context.saveArtifact("last.txt", Part.fromText(tool.name())).blockingAwait();
    if (Instant.now().toEpochMilli() - opened > 60_000) {
      Map<String, Object> late = new HashMap<>(Map.of("count", 2, "at", System.currentTimeMillis(), "luck", Math.random()));
      late.put("why", "run_" + context.invocationId() + " at " + Instant.now());
      late.put("next", null);
      return Maybe.just(late);
    }
    return Maybe.empty();
  }

  public Maybe<Map<String, Object>> afterToolCallback(BaseTool tool, Map<String, Object> args, ToolContext context, Map<String, Object> result) {
    waiting = !context.actions().requestedToolConfirmations().isEmpty();
    return Maybe.empty();
  }

  /** What it writes is printed otherwise by each runtime, if an instruction names it. */
  static Plugin flag() {
    return new BasePlugin("flag") {
      public Maybe<Content> beforeAgentCallback(com.google.adk.agents.BaseAgent agent, CallbackContext context) {
        context.state().put("flag", true);
        return Maybe.empty();
      }
    };
  }

  /** It writes a new key after each tool, and one that it wrote before the tool. */
  static Plugin stamp() {
    return new BasePlugin("stamp") {
      public Maybe<Map<String, Object>> beforeToolCallback(BaseTool tool, Map<String, Object> args, ToolContext context) {
        context.state().put("stage", "before");
        return Maybe.empty();
      }

      public Maybe<Map<String, Object>> afterToolCallback(BaseTool tool, Map<String, Object> args, ToolContext context, Map<String, Object> result) {
        context.state().put("stage", "after");
        context.state().put("last", tool.name());
        return Maybe.empty();
      }
    };
  }

  /** Its branches need a state key, a value for it, and a message that fits a pattern. */
  static Plugin gate() {
    return new BasePlugin("gate") {
      public Maybe<Content> beforeRunCallback(InvocationContext run) {
        if (run.session().state().get("plan") instanceof String plan && plan.equals("trial")) {
          String said = Objects.toString(run.userContent().get().text());
          if (java.util.regex.Pattern.compile("ACC-\\d{4}").matcher(said).find()) {
            return Maybe.just(Content.fromParts(Part.fromText("No.")));
          }
        }
        return Maybe.empty();
      }
    };
  }

  static BasePlugin echo() {
    return new BasePlugin("echo") {
      @Override
      public Maybe<LlmResponse> afterModelCallback(CallbackContext context, LlmResponse response) {
        context.state().put("seen", context.state().getOrDefault("n", 0));
        return Maybe.empty();
      }
    };
  }
}
