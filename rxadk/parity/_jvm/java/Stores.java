package rxadk.parity;

import com.google.adk.artifacts.BaseArtifactService;
import com.google.adk.artifacts.InMemoryArtifactService;
import com.google.adk.events.Event;
import com.google.adk.sessions.BaseSessionService;
import com.google.adk.sessions.InMemorySessionService;
import com.google.adk.sessions.Session;
import com.google.common.reflect.Reflection;
import io.reactivex.rxjava3.core.Completable;
import io.reactivex.rxjava3.core.Single;
import java.lang.reflect.InvocationHandler;
import java.util.Optional;

/** The jar's in-memory stores, with each write traced. */
final class Stores {
  /**
   * It is given copies, as a database would be. Used directly it keeps the run's own session and event
   * objects. Every later edit would then look stored, and a trace could not tell what the runner wrote.
   */
  static BaseSessionService sessions(Trace trace) {
    BaseSessionService memory = new InMemorySessionService();
    return Reflection.newProxy(
        BaseSessionService.class,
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
    return Reflection.newProxy(
        BaseArtifactService.class,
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
}
