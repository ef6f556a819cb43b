import com.google.adk.agents.BaseAgent;
import com.google.adk.agents.CallbackContext;
import com.google.adk.agents.InvocationContext;
import com.google.adk.agents.LlmAgent;
import com.google.adk.events.Event;
import com.google.adk.models.BaseLlm;
import com.google.adk.models.BaseLlmConnection;
import com.google.adk.models.LlmRequest;
import com.google.adk.models.LlmResponse;
import com.google.adk.plugins.BasePlugin;
import com.google.adk.runner.Runner;
import com.google.adk.tools.Annotations.Schema;
import com.google.adk.tools.BaseTool;
import com.google.adk.tools.FunctionTool;
import com.google.adk.tools.ToolContext;
import com.google.genai.types.Content;
import com.google.genai.types.Part;
import io.reactivex.rxjava3.core.Completable;
import io.reactivex.rxjava3.core.Flowable;
import io.reactivex.rxjava3.core.Maybe;
import io.reactivex.rxjava3.core.Single;
import java.util.Map;
import java.util.Scanner;
import java.util.stream.IntStream;

/** The benchmark's turn on ADK Java. Reads a number of turns, and prints their seconds and tallies. */
public class Turn {
  static String answer;
  static long modelCalls, messagesSent, toolCalls, events, answers;

  @Schema(description = "Find an order's total.")
  public static Single<Map<String, Object>> look_up_order(@Schema(name = "order") int order) {
    toolCalls++;
    return Single.just(Map.of("order", order, "total", 120));
  }

  static Content said(String role, Part part) {
    return Content.builder().role(role).parts(part).build();
  }

  static class Model extends BaseLlm {
    Model() { super("scripted"); }

    @Override public Flowable<LlmResponse> generateContent(LlmRequest request, boolean stream) {
      modelCalls++;
      messagesSent += request.contents().size();
      Part part = request.contents().size() > 1 ? Part.fromText(answer) : Part.fromFunctionCall("look_up_order", Map.of("order", 7));
      return Flowable.just(LlmResponse.builder().content(said("model", part)).build());
    }

    @Override public BaseLlmConnection connect(LlmRequest request) { throw new UnsupportedOperationException(); }
  }

  static class Passing extends BasePlugin {
    Passing(int index) { super("p" + index); }

    @Override public Maybe<Content> onUserMessageCallback(InvocationContext c, Content m) { return Maybe.empty(); }
    @Override public Maybe<Content> beforeRunCallback(InvocationContext c) { return Maybe.empty(); }
    @Override public Maybe<Event> onEventCallback(InvocationContext c, Event e) { return Maybe.empty(); }
    @Override public Completable afterRunCallback(InvocationContext c) { return Completable.complete(); }
    @Override public Completable onRunErrorCallback(InvocationContext c, Throwable e) { return Completable.complete(); }
    @Override public Maybe<Content> beforeAgentCallback(BaseAgent a, CallbackContext c) { return Maybe.empty(); }
    @Override public Maybe<Content> afterAgentCallback(BaseAgent a, CallbackContext c) { return Maybe.empty(); }
    @Override public Maybe<LlmResponse> beforeModelCallback(CallbackContext c, LlmRequest.Builder r) { return Maybe.empty(); }
    @Override public Maybe<LlmResponse> afterModelCallback(CallbackContext c, LlmResponse r) { return Maybe.empty(); }
    @Override public Maybe<LlmResponse> onModelErrorCallback(CallbackContext c, LlmRequest.Builder r, Throwable e) { return Maybe.empty(); }
    @Override public Maybe<Map<String, Object>> beforeToolCallback(BaseTool t, Map<String, Object> a, ToolContext c) { return Maybe.empty(); }
    @Override public Maybe<Map<String, Object>> afterToolCallback(BaseTool t, Map<String, Object> a, ToolContext c, Map<String, Object> r) { return Maybe.empty(); }
    @Override public Maybe<Map<String, Object>> onToolErrorCallback(BaseTool t, Map<String, Object> a, ToolContext c, Throwable e) { return Maybe.empty(); }
    @Override public Completable close() { return Completable.complete(); }
  }

  public static void main(String[] args) {
    String instruction = args[0], question = args[1];
    answer = args[2];
    var plugins = IntStream.range(0, Integer.parseInt(args[3])).mapToObj(Passing::new).toList();
    for (Scanner input = new Scanner(System.in); input.hasNextInt(); ) {
      int turns = input.nextInt();
      LlmAgent agent = LlmAgent.builder().name("clerk").model(new Model()).instruction(instruction)
          .tools(FunctionTool.create(Turn.class, "look_up_order")).build();
      Runner runner = Runner.builder().agent(agent).appName("bench").plugins(plugins).build();
      modelCalls = messagesSent = toolCalls = events = answers = 0;
      long start = System.nanoTime();
      for (int turn = 0; turn < turns; turn++) {
        String session = runner.sessionService().createSession("bench", "u").blockingGet().id();
        runner.runAsync("u", session, said("user", Part.fromText(question))).blockingSubscribe(event -> {
          events++;
          answers += event.content().get().parts().get().get(0).text().filter(answer::equals).isPresent() ? 1 : 0;
        });
      }
      long nanos = System.nanoTime() - start;
      System.out.printf("%d %d %d %d %d %d%n", nanos, modelCalls, messagesSent, toolCalls, events, answers);
    }
  }
}
