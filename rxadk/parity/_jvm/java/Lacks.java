package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import com.google.adk.agents.*;
import com.google.adk.models.LlmRequest;
import com.google.adk.tools.ToolContext;
import io.reactivex.rxjava3.core.Completable;
import io.reactivex.rxjava3.functions.Action;
import java.lang.reflect.Field;
import java.util.*;

/** For one call of the plugin, takes from its arguments what a scenario says that they lack. No setter can. */
final class Lacks {
  private final Deque<Action> undoing = new ArrayDeque<>();

  Lacks(HookCall call, JsonNode names) {
    for (JsonNode name : names) {
      switch (name.asText()) {
        case "model" -> call.arg(LlmRequest.Builder.class).ifPresent(it -> set(it, "model", Optional.empty()));
        case "function_call_id" -> call.arg(ToolContext.class).ifPresent(it -> set(it, "functionCallId", Optional.empty()));
        case "llm_agent" -> call.run().ifPresent(it -> set(it, "agent", SequentialAgent.builder().name(it.agent().name()).build()));
        default -> call.run().ifPresent(it -> set(it, name.asText().replace("_c", "C").replace("_s", "S"), null));
      }
    }
  }

  private void set(Object holder, String name, Object value) {
    try {
      Field field = holder.getClass().getDeclaredField(name);
      field.setAccessible(true);
      Object old = field.get(holder);
      field.set(holder, value);
      undoing.push(() -> field.set(holder, old));
    } catch (ReflectiveOperationException | IllegalArgumentException other) {
      ScriptedError.refusal = "This version of ADK Java cannot lack its " + name;
    }
  }

  void restore() {
    undoing.forEach(each -> Completable.fromAction(each).blockingAwait());
  }
}
