package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import com.google.adk.artifacts.*;
import com.google.adk.events.Event;
import com.google.adk.memory.*;
import com.google.adk.sessions.*;
import com.google.common.reflect.Reflection;
import com.google.genai.types.Part;
import io.reactivex.rxjava3.core.*;
import io.reactivex.rxjava3.functions.Supplier;
import java.lang.reflect.InvocationHandler;
import java.util.*;

/** The jar's in-memory stores, with each write traced. The Python twin is _player/stores.py. */
final class Stores {
  /**
   * It is given copies, as a database would be. Used directly it keeps the run's own session and event
   * objects. Every later edit would then look stored, and a trace could not tell what the runner wrote.
   */
  static BaseSessionService sessions(Trace trace) {
    BaseSessionService memory = new InMemorySessionService();
    return scripted(
        BaseSessionService.class,
        trace,
        (self, method, args) -> {
          if (!(method.getName().equals("appendEvent") && args[0] instanceof Session session && args[1] instanceof Event event)) {
            return method.invoke(memory, args);
          }
          trace.add("store", "event", event, "setting", session.userId() + "/" + session.id());
          Event copy = event.toBuilder().actions(event.actions().toBuilder().build()).build();
          return memory
              .getSession(session.appName(), session.userId(), session.id(), Optional.empty())
              .flatMapSingle(stored -> memory.appendEvent(stored, copy))
              .flatMapSingle(unused -> (Single<?>) InvocationHandler.invokeDefault(self, method, session, copy))
              .ignoreElement()
              .toSingleDefault(event);
        });
  }

  static BaseArtifactService artifacts(Trace trace) {
    BaseArtifactService memory = new InMemoryArtifactService();
    return scripted(
        BaseArtifactService.class,
        trace,
        (self, method, args) -> {
          if (method.isDefault()) { // These end in the methods below.
            return InvocationHandler.invokeDefault(self, method, args);
          }
          Object work = method.invoke(memory, args);
          return switch (method.getName()) {
            case "saveArtifact" -> ((Single<?>) work).doOnSuccess(v -> trace.add("artifact", "name", args[3], "part", args[4]));
            case "deleteArtifact" -> ((Completable) work).doOnComplete(() -> trace.add("artifact", "name", args[3]));
            default -> work;
          };
        });
  }

  static BaseMemoryService memory(Trace trace) {
    BaseMemoryService memory = new InMemoryMemoryService();
    return scripted(BaseMemoryService.class, trace, (self, method, args) -> method.invoke(memory, args));
  }

  /** If the scenario scripts the stores, each call of the plugin's is traced, and ends as the script says. */
  private static <T> T scripted(Class<T> type, Trace trace, InvocationHandler real) {
    return Reflection.newProxy(type, (self, method, args) -> {
      JsonNode script = trace.standIns.get("$stores");
      String name = StandIn.snakeCase(method.getName());
      if (script == null || !trace.inSubject || method.getDeclaringClass() == Object.class) {
        return real.invoke(self, method, args);
      } else if (method.isDefault() && !name.equals("append_event")) {
        return InvocationHandler.invokeDefault(self, method, args);
      }
      Completable noted = Completable.fromAction(() -> {
        trace.add("service", "method", name, "args", Map.of("$set", Arrays.stream(args).filter(String.class::isInstance).toList()));
        if (trace.fails("$stores", name)) {
          throw ScriptedError.of(script);
        }
      });
      JsonNode given = script.get("returns").path(name);
      Supplier<Object> result = () -> script.get("returns").hasNonNull(name) ? result(name, given) : real.invoke(self, method, args);
      return method.getReturnType() == Completable.class ? noted.andThen(Completable.defer(() -> (Completable) result.get()))
          : method.getReturnType() == Maybe.class ? noted.andThen(Maybe.defer(() -> (Maybe<?>) result.get()))
          : noted.andThen(Single.defer(() -> (Single<?>) result.get()));
    });
  }

  private static Object result(String method, JsonNode given) {
    List<String> texts = new ArrayList<>();
    given.forEach(text -> texts.add(text.asText()));
    return switch (method) {
      case "load_artifact" -> Maybe.just(Part.fromText(given.asText()));
      case "list_artifact_keys" -> Single.just(ListArtifactsResponse.builder().filenames(texts).build());
      default -> Single.just(SearchMemoryResponse.builder()
          .memories(texts.stream().map(text -> MemoryEntry.builder().author("user").content(Hooks.content("user", text)).build()).toList())
          .build());
    };
  }
}
