import com.google.adk.agents.CallbackContext;
import com.google.adk.models.LlmRequest;
import com.google.adk.models.LlmResponse;
import com.google.adk.plugins.BasePlugin;
import com.google.genai.types.Content;
import com.google.genai.types.Part;
import io.reactivex.rxjava3.core.Maybe;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Stops calling the model once a user has spent their tokens. */
public class Budget extends BasePlugin {
  private final int limit;
  private final Map<String, Integer> spent = new ConcurrentHashMap<>();

  public Budget(int limit) {
    super("budget");
    this.limit = limit;
  }

  @Override
  public Maybe<LlmResponse> beforeModelCallback(CallbackContext context, LlmRequest.Builder request) {
    int left = limit - spent.getOrDefault(context.userId(), 0);
    if (left > 0) {
      request.appendInstructions(List.of("Tokens left: " + left));
      return Maybe.empty();
    }
    Content refusal = Content.builder().role("model").parts(Part.fromText("Budget spent.")).build();
    return Maybe.just(LlmResponse.builder().content(refusal).build());
  }

  @Override
  public Maybe<LlmResponse> afterModelCallback(CallbackContext context, LlmResponse response) {
    if (!response.partial().orElse(false)) {
      response
          .usageMetadata()
          .flatMap(usage -> usage.totalTokenCount())
          .ifPresent(tokens -> context.state().put("spent", spent.merge(context.userId(), tokens, Integer::sum)));
    }
    return Maybe.empty();
  }
}
