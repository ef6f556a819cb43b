import com.google.adk.agents.CallbackContext;
import com.google.adk.models.LlmRequest;
import com.google.adk.models.LlmResponse;
import com.google.adk.plugins.BasePlugin;
import com.google.adk.plugins.Plugin;
import com.google.adk.tools.BaseTool;
import com.google.adk.tools.ToolContext;
import com.google.genai.types.Content;
import com.google.genai.types.Part;
import io.reactivex.rxjava3.core.Maybe;
import java.time.Duration;
import java.util.*;

/** Keeps what it sees, and asks a collaborator that Spring would inject. Its port is in test_kept.py. */
public class Till extends BasePlugin {
  enum Band { LOW, HIGH }

  record Sale(String toolName, Duration longestWait) {}

  static class Price {
    private final long amountDue;
    private final Band band;
    private final List<String> notes;

    Price(long amountDue, Band band, List<String> notes) {
      this.amountDue = amountDue;
      this.band = band;
      this.notes = notes;
    }
  }

  interface Prices {
    Price quote(Sale sale);
  }

  private Prices prices;
  private int limit;
  private double taken;
  private final Set<String> runs = new HashSet<>();
  private final Map<String, Integer> sales = new HashMap<>();

  Till() {
    super("till");
  }

  @javax.annotation.PostConstruct
  void open() {
    limit *= 10;
  }

  public double getTaken() {
    return taken;
  }

  public Set<String> runs() {
    return runs;
  }

  public int salesOf(String user) {
    return sales.getOrDefault(user, 0);
  }

  public int capacity() {
    return limit;
  }

  public Maybe<Map<String, Object>> beforeToolCallback(BaseTool tool, Map<String, Object> args, ToolContext context) {
    if (tool.name().isEmpty()) return Maybe.empty();
    Price price = prices.quote(new Sale(tool.name(), Duration.ofMillis(1500)));
    context.invocationContext().callbackContextData().put("due_at", System.currentTimeMillis() + 60_000);
    runs.add(context.invocationId());
    sales.merge(context.userId(), 1, Integer::sum);
    taken += price.amountDue;
    if (price.band == Band.HIGH && price.amountDue + price.notes.size() > limit) {
      return Maybe.just(Map.of("error", "too dear"));
    }
    return Maybe.empty();
  }

  /** Answers each request with a call of a tool that does not exist, and notes the orders that it is given. */
  static Plugin pager() {
    return new BasePlugin("pager") {
      public Maybe<LlmResponse> beforeModelCallback(CallbackContext context, LlmRequest.Builder request) {
        context.state().put("tools", String.join(",", request.build().tools().keySet()));
        Content call = Content.builder().role("model").parts(Part.fromFunctionCall("page", Map.of())).build();
        return Maybe.just(LlmResponse.builder().content(call).build()).filter(any -> context.userId().equals("stuck"));
      }

      public Maybe<Map<String, Object>> beforeToolCallback(BaseTool tool, Map<String, Object> args, ToolContext context) {
        context.state().put("keys", String.join(",", args.keySet()) + context.state().getOrDefault("last", ""));
        return Maybe.empty();
      }

      public Maybe<Map<String, Object>> afterToolCallback(BaseTool tool, Map<String, Object> args, ToolContext context, Map<String, Object> result) {
        context.state().put("last", tool.name());
        return Maybe.empty();
      }
    };
  }
}
