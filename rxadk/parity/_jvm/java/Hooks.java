package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import com.google.adk.agents.CallbackContext;
import com.google.adk.events.Event;
import com.google.adk.models.LlmRequest;
import com.google.adk.models.LlmResponse;
import com.google.adk.plugins.Plugin;
import com.google.adk.plugins.PluginManager;
import com.google.common.reflect.Reflection;
import com.google.genai.types.Content;
import com.google.genai.types.Part;
import io.reactivex.rxjava3.core.Completable;
import io.reactivex.rxjava3.core.Maybe;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Scripted hooks. The Python twin is _player/hooks.py. */
final class Hooks {
  /** One scripted hook of a plugin, or one callback of an agent. */
  static final class ScriptedHook {
    private final String by;
    private final String hook;
    private final JsonNode script;
    private final Trace trace;
    private int calls;

    ScriptedHook(String by, String hook, JsonNode script, Trace trace) {
      this.by = by;
      this.hook = hook;
      this.script = script;
      this.trace = trace;
    }

    @SuppressWarnings("unchecked")
    <T> Maybe<T> call(Object... args) {
      HookCall call = new HookCall(by, hook, args);
      trace.add("ask", "by", by, "hook", hook).setAll(call.describe());
      calls++;
      JsonNode only = script.get("only");
      if (!only.isNull() && only.asInt() != calls) {
        return (Maybe<T>) report(call, Maybe.empty(), trace);
      }
      if (script.get("do").asText().equals("throw")) {
        RuntimeException error = failure();
        trace.add("throw", "by", by, "hook", hook, "error", Trace.message(error));
        throw error;
      }
      return (Maybe<T>) report(call, trace.after(script).andThen(Maybe.defer(() -> act(call))), trace);
    }

    private Maybe<Object> act(HookCall call) {
      call.arg(CallbackContext.class).ifPresent(c -> c.state().putAll(Trace.map(script.get("state"))));
      return switch (script.get("do").asText()) {
        case "fail" -> Maybe.error(failure());
        case "answer" -> Maybe.just(answer(call));
        case "edit" -> Maybe.fromAction(() -> edit(call));
        default -> Maybe.empty();
      };
    }

    private RuntimeException failure() {
      return new ScriptedError(by + " failed in " + hook);
    }

    private Object answer(HookCall call) {
      String text = by + " answered " + hook;
      if (hook.contains("tool")) {
        JsonNode result = script.get("result");
        return result.isNull() ? new LinkedHashMap<>(Map.of("answer", text)) : Trace.map(result);
      }
      Content content = content(hook.equals("on_user_message") ? "user" : "model", text);
      if (hook.contains("model")) {
        return LlmResponse.builder().content(content).build();
      }
      return call.arg(Event.class)
          .<Object>map(event -> event.toBuilder().content(content).build())
          .orElse(content);
    }

    private void edit(HookCall call) {
      String text = by + " edited " + hook;
      call.arg(LlmRequest.Builder.class).ifPresent(r -> r.appendInstructions(List.of(text)));
      call.arg(Event.class).ifPresent(event -> event.setContent(content("model", text)));
      if (hook.contains("tool")) {
        call.maps().get(call.maps().size() - 1).put("edit", text);
      }
    }
  }

  static Content content(String role, String text) {
    return Content.builder().role(role).parts(Part.fromText(text)).build();
  }

  static Plugin plugin(JsonNode script, Trace trace) {
    String name = script.get("name").asText();
    if (!script.get("plugins").isEmpty()) {
      List<Plugin> bundled = new ArrayList<>();
      script.get("plugins").forEach(plugin -> bundled.add(plugin(plugin, trace)));
      return new PluginManager(bundled) {
        @Override
        public String getName() {
          return script.get("name").asText();
        }
      };
    }
    Map<String, ScriptedHook> steps = new HashMap<>();
    JsonNode hooks = script.get("hooks");
    hooks.fieldNames().forEachRemaining(h -> steps.put(h, new ScriptedHook(name, h, hooks.get(h), trace)));
    return proxy(
        name, (hook, method, args) -> steps.containsKey(hook) ? steps.get(hook).call(args) : Maybe.empty());
  }

  static Maybe<?> report(HookCall call, Maybe<?> outcome, Trace trace) {
    String by = call.by();
    String hook = call.hook();
    return outcome
        .doOnSuccess(value -> trace.add("answer", "by", by, "hook", hook, "value", value))
        .doOnComplete(() -> trace.add("pass", "by", by, "hook", hook))
        .doOnError(error -> trace.add("fail", "by", by, "hook", hook, "error", Trace.message(error)));
  }

  /** beforeModelCallback is named before_model. */
  static String name(Method hook) {
    return StandIn.snakeCase(hook.getName()).replace("_callback", "");
  }

  interface AnyHook {
    Maybe<?> call(String hook, Method method, Object[] args);
  }

  /** A plugin whose fourteen hooks are one function. */
  static Plugin proxy(String name, AnyHook body) {
    return Reflection.newProxy(
        Plugin.class,
        (self, method, args) -> {
          if (method.getReturnType() == String.class) {
            return name;
          }
          Maybe<?> outcome = body.call(name(method), method, args == null ? new Object[0] : args);
          return method.getReturnType() == Completable.class ? outcome.ignoreElement() : outcome;
        });
  }
}
