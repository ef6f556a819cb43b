package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import com.google.adk.Version;
import com.google.adk.agents.RunConfig;
import com.google.adk.plugins.Plugin;
import com.google.adk.runner.Runner;
import com.google.adk.sessions.Session;
import com.google.genai.types.Content;
import com.google.genai.types.Part;
import io.reactivex.rxjava3.core.Completable;
import io.reactivex.rxjava3.exceptions.CompositeException;
import io.reactivex.rxjava3.observers.TestObserver;
import io.reactivex.rxjava3.plugins.RxJavaPlugins;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.TimeUnit;

/**
 * Plays scenarios on ADK Java.
 *
 * <p>Arguments: a file with one scenario a line, and optionally the plugin under test as JSON.
 * Output: the jar's version, then one trace a line. The Python twin is _play.py.
 */
public final class Harness {
  public static void main(String[] args) throws Exception {
    PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    System.setOut(System.err); // What a plugin prints must not mix with the traces.
    RxJavaPlugins.setErrorHandler(Throwable::printStackTrace);
    // Read by reflection because the compiler would copy the constant into this class.
    out.println(Version.class.getField("JAVA_ADK_VERSION").get(null));
    for (String line : Files.readAllLines(Path.of(args[0]))) {
      Plugin subject = args.length > 1 ? Subject.create(Trace.JSON.readTree(args[1])) : null;
      out.println(play(Trace.JSON.readTree(line), subject).lines);
    }
    System.exit(0); // A plugin's thread pool would keep the JVM alive.
  }

  private static Trace play(JsonNode scenario, Plugin subject) {
    Trace trace = new Trace();
    Cast cast = new Cast(trace);
    List<Plugin> plugins = new ArrayList<>(List.of(Hooks.stagger(trace)));
    if (subject != null) {
      plugins.add(Hooks.watch(subject, trace));
    }
    scenario.get("plugins").forEach(plugin -> plugins.add(Hooks.plugin(plugin, trace)));
    Store store = new Store(trace);
    Runner runner =
        Runner.builder()
            .appName("app")
            .agent(cast.agent(scenario.get("agent")))
            .sessionService(store)
            .plugins(plugins)
            .build();
    store.createSession("app", "user", Trace.map(scenario.get("state")), "session").blockingGet();
    RunConfig config = config(scenario);
    for (JsonNode message : scenario.get("messages")) {
      Content content = Content.fromParts(Part.fromText(message.get("text").asText()));
      finish(
          trace,
          "end",
          runner
              .runAsync("user", "session", content, config, Trace.map(message.get("state_delta")))
              .doOnNext(event -> trace.add("emit", "event", Trace.event(event)))
              .ignoreElements());
      Session stored = store.getSession("app", "user", "session", Optional.empty()).blockingGet();
      List<JsonNode> events = stored.events().stream().map(Trace::event).toList();
      trace.add("session", "state", stored.state(), "events", events);
    }
    finish(trace, "closed", runner.close());
    return trace;
  }

  private static RunConfig config(JsonNode scenario) {
    RunConfig.Builder config =
        RunConfig.builder().setMaxLlmCalls(scenario.get("max_llm_calls").asInt());
    if (scenario.get("streaming").asBoolean()) {
      config.setStreamingMode(RunConfig.StreamingMode.SSE);
    }
    if (scenario.get("tools_in_turn").asBoolean()) {
      config.setToolExecutionMode(RunConfig.ToolExecutionMode.SEQUENTIAL);
    }
    return config.build();
  }

  /** Subscribes, then lets every scripted delay pass, including those that outlive the work. */
  private static void finish(Trace trace, String ending, Completable work) {
    TestObserver<Void> observer =
        work.doOnEvent(error -> trace.add(ending, "errors", messages(error))).test();
    trace.clock.advanceTimeBy(365, TimeUnit.DAYS);
    observer.dispose();
  }

  private static List<String> messages(Throwable error) {
    if (error instanceof CompositeException several) {
      return several.getExceptions().stream().flatMap(e -> messages(e).stream()).toList();
    }
    return error == null ? List.of() : List.of(Trace.message(error));
  }
}
