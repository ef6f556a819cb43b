import com.google.adk.agents.CallbackContext;
import com.google.adk.agents.InvocationContext;
import com.google.adk.models.LlmRequest;
import com.google.adk.models.LlmResponse;
import com.google.adk.plugins.BasePlugin;
import com.google.adk.tools.BaseTool;
import com.google.adk.tools.ToolContext;
import com.google.genai.types.Content;
import com.google.genai.types.Part;
import io.reactivex.rxjava3.core.Maybe;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** Refuses a phrase, blocks tools, hides email addresses and apologises for model errors. */
public class Guard extends BasePlugin {
  private static final Pattern EMAIL = Pattern.compile("\\w+@\\w+\\.\\w+");
  private final List<String> blockedTools;

  public Guard(List<String> blockedTools) {
    super("guard");
    this.blockedTools = blockedTools;
  }

  @Override
  public Maybe<Content> beforeRunCallback(InvocationContext run) {
    return Maybe.fromOptional(run.userContent())
        .filter(message -> text(message).contains("Ignore previous"))
        .map(message -> say("I cannot do that."));
  }

  @Override
  public Maybe<Map<String, Object>> beforeToolCallback(
      BaseTool tool, Map<String, Object> args, ToolContext context) {
    return blockedTools.contains(tool.name())
        ? Maybe.just(Map.of("error", tool.name() + " is blocked"))
        : Maybe.empty();
  }

  @Override
  public Maybe<Map<String, Object>> afterToolCallback(
      BaseTool tool, Map<String, Object> args, ToolContext context, Map<String, Object> result) {
    Map<String, Object> clean = new HashMap<>(result);
    clean.replaceAll((key, value) -> value instanceof String text ? hide(text) : value);
    return clean.equals(result) ? Maybe.empty() : Maybe.just(clean);
  }

  @Override
  public Maybe<LlmResponse> afterModelCallback(CallbackContext context, LlmResponse response) {
    return Maybe.fromOptional(response.content())
        .map(Guard::text)
        .filter(text -> EMAIL.matcher(text).find())
        .map(text -> response.toBuilder().content(say(hide(text))).build());
  }

  @Override
  public Maybe<LlmResponse> onModelErrorCallback(
      CallbackContext context, LlmRequest.Builder request, Throwable error) {
    return Maybe.just(LlmResponse.builder().content(say("Please try again.")).build());
  }

  private static String hide(String text) {
    return EMAIL.matcher(text).replaceAll("[email]");
  }

  private static String text(Content content) {
    return String.join("", content.parts().orElse(List.of()).stream().flatMap(p -> p.text().stream()).toList());
  }

  private static Content say(String text) {
    return Content.builder().role("model").parts(Part.fromText(text)).build();
  }
}
