package rxadk.parity;

import com.google.adk.artifacts.BaseArtifactService;
import com.google.adk.artifacts.InMemoryArtifactService;
import com.google.adk.events.Event;
import com.google.adk.sessions.BaseSessionService;
import com.google.adk.sessions.GetSessionConfig;
import com.google.adk.sessions.InMemorySessionService;
import com.google.adk.sessions.ListEventsResponse;
import com.google.adk.sessions.ListSessionsResponse;
import com.google.adk.sessions.Session;
import io.reactivex.rxjava3.core.Completable;
import io.reactivex.rxjava3.core.Maybe;
import io.reactivex.rxjava3.core.Single;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.util.Optional;
import java.util.concurrent.ConcurrentMap;

/**
 * The jar's in-memory store, given copies as a database would be.
 *
 * <p>Used directly it keeps the run's own session and event objects. Every later edit would then
 * look stored, and a trace could not tell what the runner really wrote.
 */
final class Store implements BaseSessionService {
  private final InMemorySessionService memory = new InMemorySessionService();
  private final Trace trace;

  Store(Trace trace) {
    this.trace = trace;
  }

  /** The jar's in-memory artifacts, with each save and delete traced. */
  static BaseArtifactService artifacts(Trace trace) {
    BaseArtifactService memory = new InMemoryArtifactService();
    InvocationHandler traced =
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
        };
    Class<?>[] type = {BaseArtifactService.class};
    return (BaseArtifactService) Proxy.newProxyInstance(Store.class.getClassLoader(), type, traced);
  }

  @Override
  public Single<Event> appendEvent(Session session, Event event) {
    trace.add("store", "event", event, "setting", session.userId() + "/" + session.id());
    Event copy = event.toBuilder().actions(event.actions().toBuilder().build()).build();
    return getSession(session.appName(), session.userId(), session.id(), Optional.empty())
        .flatMapSingle(stored -> memory.appendEvent(stored, copy))
        .flatMapSingle(unused -> BaseSessionService.super.appendEvent(session, copy))
        .ignoreElement()
        .toSingleDefault(event);
  }

  @Override
  public Single<Session> createSession(
      String app, String user, ConcurrentMap<String, Object> state, String id) {
    return memory.createSession(app, user, state, id);
  }

  @Override
  public Maybe<Session> getSession(
      String app, String user, String id, Optional<GetSessionConfig> config) {
    return memory.getSession(app, user, id, config);
  }

  @Override
  public Single<ListSessionsResponse> listSessions(String app, String user) {
    return memory.listSessions(app, user);
  }

  @Override
  public Completable deleteSession(String app, String user, String id) {
    return memory.deleteSession(app, user, id);
  }

  @Override
  public Single<ListEventsResponse> listEvents(String app, String user, String id) {
    return memory.listEvents(app, user, id);
  }
}
