import com.google.adk.agents.CallbackContext;
import com.google.adk.models.LlmRequest;
import com.google.adk.models.LlmResponse;
import com.google.adk.plugins.BasePlugin;
import com.google.genai.errors.ApiException;
import com.google.genai.types.Content;
import io.reactivex.rxjava3.core.Maybe;
import java.util.List;

/** Notes things that only unusual requests, responses and errors have. */
public class Reader extends BasePlugin {
  private int open;

  public Reader() {
    super("reader");
  }

  @Override
  public Maybe<LlmResponse> beforeModelCallback(CallbackContext context, LlmRequest.Builder request) {
    open++;
    context.state().put("questions", request.build().contents().stream().filter(Reader::isQuestion).count());
    context.state().put("tools", request.build().tools().values().stream().map(tool -> tool.description()).sorted().toList());
    return Maybe.empty();
  }

  private static boolean isQuestion(Content content) {
    return content.role().orElse("user").equals("user")
        && content.parts().orElse(List.of()).stream().noneMatch(part -> part.functionResponse().isPresent());
  }

  @Override
  public Maybe<LlmResponse> afterModelCallback(CallbackContext context, LlmResponse response) {
    context.state().put("cut", response.interrupted().orElse(false));
    return Maybe.empty();
  }

  @Override
  public Maybe<LlmResponse> onModelErrorCallback(CallbackContext context, LlmRequest.Builder request, Throwable error) {
    String said = error instanceof ApiException api ? api.code() + api.status() : String.valueOf(error.getMessage());
    context.state().put("failure", error.getClass().getSimpleName() + said + open);
    return Maybe.empty();
  }
}
