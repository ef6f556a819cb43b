import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.adk.agents.BaseAgent;
import com.google.adk.agents.CallbackContext;
import com.google.adk.agents.InvocationContext;
import com.google.adk.events.ToolConfirmation;
import com.google.adk.models.LlmRequest;
import com.google.adk.models.LlmResponse;
import com.google.adk.plugins.BasePlugin;
import com.google.adk.tools.AgentTool;
import com.google.adk.tools.BaseTool;
import com.google.adk.tools.ToolContext;
import com.google.genai.types.Content;
import com.google.genai.errors.ApiException;
import io.reactivex.rxjava3.core.Completable;
import io.reactivex.rxjava3.core.Maybe;
import java.net.ConnectException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.TimeUnit;

/** Each factory gives a plugin with branches of one kind that plain conversations do not take. */
public class Watch {
  record Pass(String holder, int level) {}

  record Bill(double cost) {}

  static class Count {
    private int calls;
  }

  static class RefusedException extends RuntimeException {
    RefusedException(String message) {
      super(message);
    }
  }

  enum Fault { BUSY, BROKEN }

  enum Mode { STRICT, LOOSE }

  static class CodedException extends RuntimeException {
    final int code;
    final Fault fault;

    CodedException(int code, Fault fault, String text, Throwable cause) {
      super(fault + ": " + text, cause);
      this.code = java.util.Objects.checkIndex(code, 3000);
      this.fault = fault;
    }
  }

  interface Notes {
    String find(String user);

    void save(String note);
  }

  record Stock(List<String> had, List<String> has) {}

  interface Shelves {
    Stock stock();

    void note(String text);
  }

  static BasePlugin timer() {
    return new BasePlugin("timer") {
      long started;

      @Override
      public Maybe<Map<String, Object>> beforeToolCallback(BaseTool tool, Map<String, Object> args, ToolContext context) {
        started = System.currentTimeMillis();
        return Maybe.empty();
      }

      @Override
      public Maybe<Map<String, Object>> afterToolCallback(BaseTool tool, Map<String, Object> args, ToolContext context, Map<String, Object> result) {
        long took = System.currentTimeMillis() - started;
        return took > 1300 ? Maybe.timer(1, TimeUnit.HOURS).map(tick -> Map.of("took", took)) : Maybe.empty();
      }
    };
  }

  static BasePlugin marks() {
    return new BasePlugin("marks") {
      @Override
      public Maybe<Content> onUserMessageCallback(InvocationContext run, Content message) {
        boolean isMarked = String.valueOf(message.text()).codePoints().anyMatch(c -> Character.getType(c) == Character.ENCLOSING_MARK);
        return isMarked ? Maybe.error(new IllegalStateException("marked")) : Maybe.empty();
      }
    };
  }

  static BasePlugin errors() {
    return new BasePlugin("errors") {
      @Override
      public Maybe<LlmResponse> onModelErrorCallback(CallbackContext context, LlmRequest.Builder request, Throwable error) {
        boolean isNamed = error.getClass().getSimpleName().equals("RateLimitError");
        context.state().put("kind", isNamed ? 1 : error instanceof RefusedException ? 2 : error instanceof ConnectException ? 3 : 0);
        return Maybe.empty();
      }
    };
  }

  static BasePlugin codes(Notes notes) {
    return new BasePlugin("codes") {
      @Override
      public Maybe<LlmResponse> onModelErrorCallback(CallbackContext context, LlmRequest.Builder request, Throwable error) {
        if (error instanceof CodedException coded) {
          context.state().put("said", coded.code == 429 ? coded.getMessage() : coded.fault == Fault.BUSY);
        }
        return Maybe.error(new CodedException(500, Fault.BROKEN, "no reply", error));
      }

      @Override
      public Completable onRunErrorCallback(InvocationContext run, Throwable error) {
        try {
          notes.save(error instanceof CodedException coded ? "code " + coded.code : "none");
        } catch (CodedException coded) {
          notes.find("code " + coded.code);
        } catch (ApiException api) {
          notes.find(api.status());
        }
        return Completable.complete();
      }
    };
  }

  static BasePlugin users(Mode mode, Map<String, Fault> faults, Set<Mode> modes, double share, Duration wait) {
    return new BasePlugin("users") {
      @Override
      public Maybe<LlmResponse> beforeModelCallback(CallbackContext context, LlmRequest.Builder request) {
        String user = context.userId().isEmpty() ? "nobody" : context.userId().isBlank() ? "blank" : context.userId();
        context.state().put("seen", user + mode.name() + modes.size() + share + wait.toSeconds());
        context.state().put("fault", faults.get("a"));
        return Maybe.empty();
      }
    };
  }

  static BasePlugin keeper() {
    return new BasePlugin("keeper") {
      @Override
      public Maybe<Content> beforeAgentCallback(BaseAgent agent, CallbackContext context) {
        return context.loadArtifact("plan").doOnSuccess(plan -> context.state().put("plan", plan.text().get()))
            .ignoreElement().doOnError(error -> context.state().put("lost", true)).onErrorComplete().toMaybe();
      }

      @Override
      public Completable afterRunCallback(InvocationContext run) {
        return run.memoryService() == null ? Completable.complete() : run.memoryService().addSessionToMemory(run.session());
      }
    };
  }

  static class Setup {
    public Notes notes;
  }

  static BasePlugin asker(Setup setup) {
    return new BasePlugin("asker") {
      @Override
      public Maybe<Map<String, Object>> beforeToolCallback(BaseTool tool, Map<String, Object> args, ToolContext context) {
        String id = context.functionCallId().orElse("no id");
        context.functionCallId(id);
        setup.notes.save(id);
        return context.toolConfirmation().map(ToolConfirmation::confirmed).orElse(true) ? Maybe.empty() : Maybe.just(Map.of("refused", true));
      }
    };
  }

  static BasePlugin header(Shelves shelves) {
    return new BasePlugin("header") {
      @Override
      public Maybe<LlmResponse> beforeModelCallback(CallbackContext context, LlmRequest.Builder request) {
        shelves.note(request.config().get().httpOptions().flatMap(it -> it.headers()).map(Map::size).orElse(0) + " headers");
        shelves.note(context.state().get("size") instanceof Number size ? "size " + size.longValue() : "no size");
        for (String item : shelves.stock().has()) {
          shelves.note(item == null ? "a gap" : "an item");
        }
        return Maybe.empty();
      }
    };
  }

  static BasePlugin scorer() {
    return new BasePlugin("scorer") {
      @Override
      public Maybe<Content> onUserMessageCallback(InvocationContext run, Content message) {
        return Maybe.fromCallable(() -> new ObjectMapper().readTree(message.text())).onErrorComplete().map(json -> json.path("score"))
            .filter(score -> score.isNumber() && score.asDouble() > 0.75).map(high -> message);
      }
    };
  }

  /** Each line that ends in "dead" has a branch that no scenario can take, and each that ends in "live" one that can be taken. */
  static BasePlugin wary() {
    return new BasePlugin("wary") {
      @Override
      public Maybe<LlmResponse> beforeModelCallback(CallbackContext context, LlmRequest.Builder request) {
        InvocationContext run = context == null ? null : context.invocationContext(); // dead
        if (run == null) return Maybe.empty(); // dead
        if (org.slf4j.LoggerFactory.getLogger("wary").isTraceEnabled()) return Maybe.empty(); // dead
        for (Content each : request.build().contents()) if (each == null) return Maybe.empty(); // dead
        Object kept = context.state().getOrDefault("kept", "");
        if (kept == null) return Maybe.empty(); // live
        if (request == null || context.agentName().equals("rare")) return Maybe.empty(); // live
        Object either = context.state().isEmpty() ? context : kept; // live
        if (either == null) return Maybe.empty(); // live
        context.state().put("seen", size(run.userId()) + sizeOfAny(run.userId()) + sizeOfAny(kept));
        return Maybe.empty();
      }
    };
  }

  private static int size(String text) {
    return text == null ? 0 : text.length(); // dead
  }

  private static int sizeOfAny(Object value) {
    return value == null ? 0 : 1; // live
  }

  static BasePlugin objects() {
    return new BasePlugin("objects") {
      @Override
      public Maybe<LlmResponse> beforeModelCallback(CallbackContext context, LlmRequest.Builder request) {
        if (context.state().get("count") instanceof Count count) {
          count.calls++;
        } else {
          context.state().put("count", new Count());
        }
        if (context.state().get("pass") instanceof Pass pass) {
          context.state().put("level", pass.level());
        }
        return Maybe.empty();
      }
    };
  }

  static BasePlugin fields() {
    return new BasePlugin("fields") {
      @Override
      public Maybe<LlmResponse> beforeModelCallback(CallbackContext context, LlmRequest.Builder request) {
        Bill bill = (Bill) context.state().getOrDefault("temp:bill", new Bill(0));
        context.state().put("temp:bill", new Bill(bill.cost() + 0.5));
        return Maybe.empty();
      }
    };
  }

  static BasePlugin noter(Notes notes) {
    notes.save("made");
    return new BasePlugin("noter") {
      @Override
      public Maybe<Content> beforeRunCallback(InvocationContext run) {
        String note = notes.find(run.userId());
        try {
          notes.save(note == null ? "new" : note);
        } catch (RuntimeException ignored) {
          return Maybe.error(new IllegalStateException("not saved"));
        }
        return Maybe.empty();
      }
    };
  }

  /** A null from a collaborator takes no branch of its own: it goes where an error goes. */
  static BasePlugin shelf(Map<String, List<Shelves>> shelves) {
    return new BasePlugin("shelf") {
      @Override
      public Maybe<Content> beforeRunCallback(InvocationContext run) {
        Shelves first = shelves.get("main").get(0);
        try {
          Stock stock = first.stock();
          first.note(stock.had().size() + " " + (stock.has().isEmpty() ? "none" : stock.has().equals(stock.had()) ? "same" : "new"));
        } catch (RuntimeException failed) {
          first.note(failed.getMessage());
        }
        return Maybe.empty();
      }
    };
  }

  static BasePlugin prompter() {
    String prompt = "Remember what {user} says.";
    return new BasePlugin("prompter") {
      @Override
      public Maybe<LlmResponse> beforeModelCallback(CallbackContext context, LlmRequest.Builder request) {
        String instruction = String.join("", request.build().getSystemInstructions());
        context.state().put("told", instruction.contains(prompt.substring(0, prompt.indexOf('{'))) ? 1 : 0);
        return Maybe.empty();
      }

      @Override
      public Maybe<Map<String, Object>> onToolErrorCallback(BaseTool tool, Map<String, Object> args, ToolContext context, Throwable error) {
        return tool instanceof AgentTool ? Maybe.just(Map.of("error", "no help")) : Maybe.empty();
      }
    };
  }
}
